"""From a model as it was trained to the computation that a device runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras

from edge.errors import InputError
from edge.graph import Graph, Value
from edge.graph.activations import passes_through
from edge.graph.registry import rule_of
from edge.passes.fold import fold_activations, fold_batch_normalization
from edge.passes.strides import join_strides

MAX_UNROLLED_STEPS = 256
_HALF = ("float16", "bfloat16")


def lower(graph: Graph) -> Graph:
    """Return the same function at inference: in float32, with no training-only layers, and folded."""
    graph = _in_float32(_without_training_layers(graph))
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


def _in_float32(graph: Graph) -> Graph:
    """Mixed precision speeds up training only: TFLite has no built-in half-precision kernels."""

    def widen(policy: Any) -> Any:
        name = policy["config"].get("name") if isinstance(policy, dict) and "config" in policy else policy
        return "float32" if str(name).removeprefix("mixed_") in _HALF else policy

    halves = {
        value for node in graph.nodes for value in (*node.inputs, *node.outputs) if value.dtype in _HALF
    }
    return _with_setting(graph, "dtype", widen).rewrite(
        {}, {half: Value(half.shape, "float32") for half in halves}
    )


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
