"""Graph -> Keras model."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

import keras

from edge import _private
from edge.errors import InputError
from edge.graph.structure import Graph, Operator, Value, map_values, values_in


def traceable(name: str) -> str:
    """Escape what TensorFlow refuses in a name. Other backends allow spaces and accents."""
    return re.sub(r"^[^A-Za-z0-9]|[^A-Za-z0-9_.-]", lambda match: f"u{ord(match[0]):x}.", name)


def build_model(graph: Graph, *, to_train: bool = True, keep_names: bool = False) -> keras.Model:
    """Make a model of new layers. Unless it is `to_train`, it may share one that cannot be copied."""
    if not keep_names:
        renamed = {o: replace(o, name=traceable(o.name)) for o in graph.operators}
        graph = replace(graph.with_operators(renamed), name=traceable(graph.name), output_names=())
    tensors: dict[Value, Any] = {
        value: keras.Input(batch_shape=value.shape, dtype=value.dtype, name=name)
        for value, name in zip(values_in(graph.inputs), graph.input_names, strict=True)
    }
    layers = {operator: _layer(operator, to_train) for operator in graph.operators}
    if _is_chain(graph):
        model = keras.Sequential([*tensors.values()], name=graph.name)
        # Keras would rebuild the whole chain after each layer.
        for position, layer in enumerate(layers.values(), 1):
            model.add(layer, rebuild=position == len(layers))
    else:
        for node in graph.nodes:
            args, kwargs = map_values(tensors.__getitem__, (node.args, node.kwargs))
            results = keras.tree.flatten(layers[node.operator](*args, **kwargs))
            tensors.update(zip(node.outputs, results, strict=True))
        outputs = keras.tree.pack_sequence_as(graph.outputs, _named_outputs(graph, tensors))
        model = keras.Model(map_values(tensors.__getitem__, graph.inputs), outputs, name=graph.name)
    for operator, layer in layers.items():
        if operator.weights and not operator.instance:
            _set_weights(layer, operator)
    return model


def _layer(operator: Operator, to_train: bool) -> keras.Operation:
    if operator.instance is None:
        # `from_config` may change what it is given.
        config = keras.tree.map_structure(lambda leaf: leaf, operator.config)
        layer = operator.kind.from_config(config)
        layer.name = operator.name
        return layer
    if to_train and operator.weights:
        raise InputError(
            f"The layer {operator.name!r} ({operator.kind.__name__}) cannot be copied, and training it "
            "would change your model. Give its class a get_config that from_config accepts."
        )
    return operator.instance


def _set_weights(layer: keras.Layer, operator: Operator) -> None:
    layer.set_weights(list(operator.weights.values()))
    # Normalization computes with copies of its weights.
    for part in _private.sublayers(layer):
        if isinstance(part, keras.layers.Normalization):
            part.finalize_state()


def _is_chain(graph: Graph) -> bool:
    links = [*values_in(graph.inputs), *(node.output for node in graph.nodes)]
    return (
        graph.sequential
        and len(graph.operators) == len(graph.nodes) > 0
        and values_in(graph.outputs) == links[-1:]
        and all(
            issubclass(node.operator.kind, keras.Layer)
            and (node.args, node.outputs) == ((before,), (after,))
            and all(argument is None for argument in node.kwargs.values())
            for node, (before, after) in zip(graph.nodes, pairwise(links), strict=True)
        )
    )


def _named_outputs(graph: Graph, tensors: dict[Value, Any]) -> list[Any]:
    """Keras names an output after its last layer, and users' `loss={name: ...}` relies on that name."""
    outputs = [tensors[value] for value in values_in(graph.outputs)]
    taken = {operator.name for operator in graph.operators} | set(graph.input_names)
    for position, name in enumerate(graph.output_names):
        if len(outputs) > 1 and name not in taken:
            taken.add(name)
            outputs[position] = keras.layers.Identity(name=name)(outputs[position])
    return outputs
