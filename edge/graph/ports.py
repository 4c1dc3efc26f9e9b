"""A graph's inputs and outputs, and a Keras model as a function between them."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from edge import _private
from edge.errors import InputError, summarize
from edge.graph.activations import output_activations
from edge.graph.build import traceable
from edge.graph.read import functional
from edge.graph.structure import Graph, unused_name, values_in
from edge.signature import Arrays, Port, Predictor, Signature


def signature_of(graph: Graph) -> Signature:
    def ports(structure: Any, names: Sequence[str], activations: Sequence[str | None]) -> tuple[Port, ...]:
        leaves, taken = keras.tree.flatten_with_path(structure), set[str]()
        # The keys of a dict are the names that the user knows.
        keys = [path[-1] if path and isinstance(path[-1], str) else None for path, _ in leaves]
        return tuple(
            Port(unused_name(key or name, taken), value.shape[1:], value.dtype, activation=activation)
            for key, (_, value), name, activation in zip(keys, leaves, names, activations, strict=True)
        )

    return Signature(
        ports(graph.inputs, graph.input_names, [None] * len(graph.input_names)),
        ports(graph.outputs, graph.output_names, output_activations(graph)),
    )


def static_signature(graph: Graph) -> Signature:
    """Return the signature, or say why a file with fixed shapes cannot be made."""
    signature = signature_of(graph)
    for port in signature.inputs:
        if None in port.shape:
            example = ",".join(str(length or 32) for length in port.shape)
            raise InputError(
                f"The input {port.name!r} has a free dimension: {port.shape}. A device needs a fixed shape, "
                f"so give one, as in --input-shape {example}."
            )
    for value in values_in((graph.inputs, graph.outputs)):
        if value.dtype == "string":
            raise InputError(
                "The model takes or returns text. Keep text layers outside it, and export the rest."
            )
    return signature


def call_flat(model: keras.Model, inputs: Sequence[Any], training: bool = False) -> list[Any]:
    """Call a model on a flat list, and return a flat list in which real numbers are float32."""
    outputs = model(keras.tree.pack_sequence_as(functional(model).input, inputs), training=training)
    return [tf.cast(y, "float32") if y.dtype.is_floating else y for y in keras.tree.flatten(outputs)]


def predictor(model: keras.Model, signature: Signature) -> Predictor:
    specs = [tf.TensorSpec((None, *port.shape), port.real_dtype) for port in signature.inputs]

    def function(*x: Any) -> list[Any]:
        return call_flat(model, x)

    if all(layer.name == traceable(layer.name) for layer in _private.sublayers(model)):
        function = tf.function(function, input_signature=specs, autograph=False)

    def predict(x: Sequence[np.ndarray]) -> Arrays:
        size = signature.batch_size
        try:
            parts = [function(*(array[i : i + size] for array in x)) for i in range(0, len(x[0]), size)]
        except Exception as error:
            raise InputError(f"The Keras model fails on this data: {summarize(error)}") from error
        return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]

    return predict
