"""From a model as it was trained to the computation that a device runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from edge import _private
from edge.errors import InputError
from edge.graph import Graph, Value
from edge.graph.activations import passes_through
from edge.graph.registry import rule_of
from edge.passes.fold import fold_activations, fold_batch_normalization
from edge.passes.strides import join_strides

MAX_UNROLLED_STEPS = 256
_HALF = ("float16", "bfloat16")
_OTHER_FLOATS = (*_HALF, "float64")
(_ARGMAX,) = _private.classes("ops.numpy", "Argmax")


def lower(graph: Graph) -> Graph:
    """Return the same function at inference: in float32, with no training-only layers, and folded."""
    for operator in graph.operators:
        if any(name.startswith("kernel_scale") for name in operator.weights):
            raise InputError(
                f"The layer {operator.name!r} was quantized by Keras, in a form that TFLite cannot run. "
                "Use the model from before model.quantize, with --quantize int8."
            )
    graph = _with_plain_argmax(_in_float32(_without_training_layers(graph)))
    return join_strides(fold_activations(fold_batch_normalization(graph)))


def _without_training_layers(graph: Graph) -> Graph:
    for node in graph.nodes:
        if node.kwargs.get("training") is True and rule_of(node).training_only:
            raise InputError(
                f"The layer {node.operator.name!r} is called with training=True, so the model's output is "
                "random and no file can match it. Rebuild it without that, and load its weights."
            )
    idle = [node for node in graph.nodes if passes_through(node)]
    if len(idle) == len(graph.nodes):
        return graph
    return graph.rewrite(dict.fromkeys(idle, ()), {node.output: node.inputs[0] for node in idle})


def uses_half_precision(graph: Graph) -> bool:
    return any(value.dtype in _HALF for node in graph.nodes for value in node.outputs)


def _in_float32(graph: Graph) -> Graph:
    """TFLite has no built-in kernels in half or double precision."""

    def single(policy: Any) -> Any:
        name = policy["config"].get("name") if isinstance(policy, dict) and "config" in policy else policy
        return "float32" if str(name).removeprefix("mixed_") in _OTHER_FLOATS else policy

    values = (value for node in graph.nodes for value in (*node.inputs, *node.outputs))
    others = {value: Value(value.shape, "float32") for value in values if value.dtype in _OTHER_FLOATS}
    return _with_setting(graph, "dtype", single).rewrite({}, others)


class _Argmax(_ARGMAX):  # type: ignore[misc, valid-type]
    """Keras tells 0 from -0 with bitwise ops, which TFLite lacks."""

    def call(self, x: Any) -> Any:
        positions = tf.argmax(x, self.axis, output_type=tf.int32)
        return tf.expand_dims(positions, self.axis) if self.keepdims else positions


def _with_plain_argmax(graph: Graph) -> Graph:
    found = [o for o in graph.operators if o.kind is _ARGMAX and o.config.get("axis") is not None]
    return graph.with_operators({operator: replace(operator, kind=_Argmax) for operator in found})


def unroll(graph: Graph) -> Graph:
    """Write out each step of recurrent layers, because calibrating a loop kills the converter's process."""
    for node in graph.nodes:
        is_recurrent = issubclass(node.operator.kind, keras.layers.RNN | keras.layers.Bidirectional)
        if is_recurrent and (steps := node.inputs[0].shape[1] or 0) > MAX_UNROLLED_STEPS:
            raise InputError(
                f"The layer {node.operator.name!r} runs for {steps} steps, and int8 allows at most "
                f"{MAX_UNROLLED_STEPS}. Use --quantize dynamic, or a shorter sequence."
            )
    return _with_setting(graph, "unroll", lambda _: True)


def _with_setting(graph: Graph, key: str, change: Callable[[Any], Any]) -> Graph:
    """Change a setting in every config, and in those of the layers within."""

    def visit(config: Any) -> Any:
        if isinstance(config, dict):
            return {name: change(value) if name == key else visit(value) for name, value in config.items()}
        return [visit(part) for part in config] if isinstance(config, list) else config

    return graph.with_operators({o: replace(o, config=visit(o.config)) for o in graph.operators})
