"""Every use of a private Keras or TensorFlow name. `tests/edge/test_private.py` fails when one moves."""

import importlib
from collections.abc import Iterator
from typing import Any

import keras


def functional(model: keras.Layer) -> keras.Model | None:
    """Return the graph of layers behind a Functional or built Sequential model, otherwise None."""
    graph = importlib.import_module("keras.src.models.functional").Functional
    # A subclass that overrides `call` computes something other than its graph.
    if isinstance(model, keras.Sequential):
        return model._functional if type(model).call is keras.Sequential.call else None
    return model if isinstance(model, graph) and type(model).call is graph.call else None


def calls(model: keras.Model) -> Iterator[tuple[keras.Operation, tuple, dict, list]]:
    """Yield each call in a Functional model, in running order: operation, args, kwargs and outputs."""
    for depth in sorted(model._nodes_by_depth, reverse=True):
        for node in model._nodes_by_depth[depth]:
            if not node.is_input:
                yield node.operation, node.arguments.args, node.arguments.kwargs, node.outputs


def takes_training(operation: keras.Operation) -> bool:
    return bool(getattr(operation, "_call_has_training_arg", False))


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer, and all layers within it."""
    return layer._flatten_layers()


def classes(module: str, names: str) -> list[type]:
    """Return classes that appear in users' graphs but that Keras does not export, such as that of `a + b`."""
    source = importlib.import_module(f"keras.src.{module}")
    return [getattr(source, name) for name in names.split()]


def per_tensor_dense(converter: Any) -> None:
    """Have the TFLite converter give each dense kernel one scale."""
    converter._experimental_disable_per_channel_quantization_for_dense_layers = True
