"""Keras model -> graph."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from edge import _private
from edge.errors import InputError
from edge.graph.registry import UNKNOWN, rule_for
from edge.graph.structure import Graph, Node, Operator, Value, map_values, unused_name, values_in

# These settings may hold the user's own objects, which could not be found again from their names.
_LIVE_SETTINGS = ("activation", "initializer", "regularizer", "constraint")


def read_model(model: keras.Model, input_shape: Sequence | None = None) -> Graph:
    """Copy a Functional or Sequential model into a graph, with nested models laid flat.

    `input_shape` fixes free dimensions: a shape without the batch axis, or one for each input.
    """
    source = functional(model)
    reader = _Reader({layer.name for layer in source.layers if not _private.functional(layer)})
    inputs = keras.tree.pack_sequence_as(source.input, _input_values(source.inputs, input_shape))
    outputs = reader.inline(source, values_in(inputs), training=None, prefix="")
    return Graph(
        name=model.name,
        inputs=inputs,
        outputs=keras.tree.pack_sequence_as(source.output, outputs),
        nodes=tuple(reader.nodes),
        input_names=tuple(tensor.name for tensor in source.inputs),
        output_names=tuple(source.output_names),
        sequential=isinstance(model, keras.Sequential),
    )


def functional(model: Any) -> keras.Model:
    """Return the Functional model that does `model`'s work, or say why there is none."""
    if not isinstance(model, keras.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise InputError(f"Expected a Keras 3 model; received a {kind}. Open files with edge.load_model.")
    if source := _private.functional(model):
        return source
    if type(model) is keras.Sequential:
        raise InputError(f"The model {model.name!r} has no input shape. Start it with keras.Input(shape).")
    raise InputError(
        f"The model {model.name!r} is subclassed, so its layers cannot be followed. Rebuild it as a "
        "Functional model: inputs = keras.Input(shape); keras.Model(inputs, model.call(inputs))."
    )


def _input_values(tensors: list[keras.KerasTensor], shapes: Sequence | None) -> list[Value]:
    if not shapes:
        return [_value(tensor) for tensor in tensors]
    shapes = shapes if isinstance(shapes[0], Sequence) else [shapes]
    expected = [tuple(tensor.shape[1:]) for tensor in tensors]
    if [len(shape) for shape in shapes] != [len(shape) for shape in expected] or not all(
        new > 0 and old in (None, new)
        for pair in zip(expected, shapes, strict=True)
        for old, new in zip(*pair, strict=True)
    ):
        raise InputError(f"Expected an input shape that fits each of {expected}; received {list(shapes)}.")
    return [Value((t.shape[0], *shape), t.dtype) for t, shape in zip(tensors, shapes, strict=True)]


def _value(tensor: keras.KerasTensor) -> Value:
    return Value(tuple(tensor.shape), tensor.dtype)


class _Reader:
    def __init__(self, top_names: set[str]) -> None:
        self.nodes: list[Node] = []
        self.names = top_names
        self.operators: dict[keras.Operation, Operator] = {}
        self.expansions: dict[keras.Operation, list[keras.Layer] | None] = {}

    def inline(self, model: keras.Model, inputs: list[Value], training: Any, prefix: str) -> list[Value]:
        known = {id(tensor): value for tensor, value in zip(model.inputs, inputs, strict=True)}
        for operation, args, kwargs, tensors in _private.calls(model):
            args, kwargs = map_values(lambda tensor: known[id(tensor)], (args, kwargs), keras.KerasTensor)
            if training is not None and _private.takes_training(operation):
                kwargs = {"training": training} | kwargs
            known.update(zip(map(id, tensors), self.call(operation, args, kwargs, prefix), strict=True))
        return [known[id(tensor)] for tensor in model.outputs]

    def call(self, operation: keras.Operation, args: tuple, kwargs: dict, prefix: str) -> list[Value]:
        inputs = values_in((args, kwargs))
        # A mask enters a nested model unseen, so only that model can pass it on.
        if not values_in(kwargs.get("mask")):
            if nested := _private.functional(operation):
                if args and isinstance(args[0], dict) and not isinstance(nested.input, dict):
                    inputs = [args[0][tensor.name] for tensor in nested.inputs]
                if [len(value.shape) for value in inputs] == [len(t.shape) for t in nested.inputs]:
                    return self.inline(nested, inputs, kwargs.get("training"), f"{operation.name}_")
            elif parts := self.expand(operation):
                for part in parts:
                    inputs = self.call(part, (inputs[0],), {}, f"{operation.name}_")
                return inputs
        # Shapes are worked out anew, since a nested model's own may be less definite than at this call.
        tensors = map_values(lambda value: keras.KerasTensor(value.shape, value.dtype), (args, kwargs))
        results = keras.tree.flatten(operation.compute_output_spec(*tensors[0], **tensors[1]))
        if operation not in self.operators:
            self.operators[operation] = _operator(operation, self.name(operation, prefix))
        self.nodes.append(Node(self.operators[operation], args, kwargs, tuple(map(_value, results))))
        return list(self.nodes[-1].outputs)

    def expand(self, operation: keras.Operation) -> list[keras.Layer] | None:
        if operation not in self.expansions:
            expand = rule_for(type(operation)).expand
            self.expansions[operation] = expand(operation) if expand else None
        return self.expansions[operation]

    def name(self, operation: keras.Operation, prefix: str) -> str:
        if not prefix and isinstance(operation, keras.Layer):
            return operation.name
        return unused_name(prefix * (operation.name in self.names) + operation.name, self.names)


def _operator(operation: keras.Operation, name: str) -> Operator:
    kind, taken = type(operation), set[str]()
    variables = getattr(operation, "weights", [])
    weights = {unused_name(variable.name, taken): np.array(variable) for variable in variables}
    foreign = kind is keras.layers.Lambda or not kind.__module__.startswith("keras.")
    if foreign and not weights and rule_for(kind) is UNKNOWN and name == operation.name:
        # With no state to protect, the object itself is a truer copy than its config would give.
        return Operator(kind, name, {}, instance=operation)
    try:
        config = operation.get_config()
        for key in config:
            live = getattr(operation, key, None)
            if key.endswith(_LIVE_SETTINGS) and _is_users_own(live):
                config[key] = live
        if foreign or isinstance(operation, keras.Model | keras.layers.Wrapper | keras.layers.RNN):
            kind.from_config(keras.tree.map_structure(lambda leaf: leaf, config))
    except Exception:
        return Operator(kind, operation.name, {}, weights, instance=operation)
    return Operator(kind, name, config, weights)


def _is_users_own(setting: Any) -> bool:
    module = getattr(setting, "__module__", None) or ""
    return callable(setting) and not isinstance(setting, keras.Layer) and not module.startswith("keras.")
