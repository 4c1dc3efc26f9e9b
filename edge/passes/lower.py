"""From a model as it was trained to the computation that a device runs."""

from dataclasses import replace
from typing import Any

from edge.errors import InputError
from edge.graph import Graph, Value
from edge.graph.activations import passes_through
from edge.graph.registry import rule_of
from edge.passes.fold import fold_activations, fold_batch_normalization
from edge.passes.strides import join_strides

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
                "random and no file can match it. Build the model without that argument, and load its weights."
            )
    idle = [node for node in graph.nodes if passes_through(node)]
    if len(idle) == len(graph.nodes):
        return graph
    return graph.rewrite(dict.fromkeys(idle, ()), {node.output: node.inputs[0] for node in idle})


def _in_float32(graph: Graph) -> Graph:
    """Mixed precision speeds up training only: TFLite has no built-in half-precision kernels."""
    operators = {
        operator: replace(operator, config=_float32(operator.config)) for operator in graph.operators
    }
    values = {
        value for node in graph.nodes for value in (*node.inputs, *node.outputs) if value.dtype in _HALF
    }
    return graph.with_operators(operators).rewrite(
        {}, {value: Value(value.shape, "float32") for value in values}
    )


def _float32(config: Any) -> Any:
    if isinstance(config, list):
        return [_float32(part) for part in config]
    if not isinstance(config, dict):
        return config
    policy = config.get("dtype")
    name = policy["config"].get("name") if isinstance(policy, dict) and "config" in policy else policy
    config = {key: _float32(value) for key, value in config.items()}
    return config | {"dtype": "float32"} if str(name).removeprefix("mixed_") in _HALF else config
