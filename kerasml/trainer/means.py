"""Averaging: over a batch for a loss, and over an epoch for the logs."""

import threading
from typing import Any

import keras
import tensorflow as tf

_batch = threading.local()  # Each replica is traced in a thread of its own.


def total(terms: Any, sample_weight: Any, regularizers: list[tf.Tensor]) -> tf.Tensor:
    """Add up a loss: `mean(sample_weight * term)` for a per-example term, and scalars as they are."""
    parts = []
    for term in terms if isinstance(terms, list | tuple) else [terms]:
        if term is None:
            raise ValueError("Expected `compute_losses` to give a tensor for each loss. Received: None")
        term = _widen(term)
        if term.shape.rank != 0 and sample_weight is not None:
            term = term * _align(sample_weight, term)
        parts.append(term if term.shape.rank == 0 else tf.reduce_mean(term))
    parts += [tf.reduce_sum(_widen(loss)) for loss in regularizers]
    return tf.add_n(parts)


class Means:
    """Epoch means, each created when first reported. Keras would refuse new metrics on a built model."""

    def __init__(self) -> None:
        self._trackers: dict[str, keras.metrics.Mean] = {}

    def trackers(self) -> list[keras.metrics.Mean]:
        return list(self._trackers.values())

    def begin_batch(self, size: tf.Tensor) -> None:
        _batch.size = size

    def update(self, name: str, values: Any, sample_weight: Any) -> None:
        if name not in self._trackers:
            self._trackers[name] = keras.metrics.Mean(name=name)
        values = _widen(values)
        if values.shape.rank == 0:
            # A short last batch counts for less.
            self._trackers[name].update_state(values, _batch.size)
        else:
            self._trackers[name].update_state(values, sample_weight)


def _widen(values: Any) -> tf.Tensor:
    # A sum in float16 overflows at 65,504.
    return tf.cast(tf.convert_to_tensor(values), keras.config.floatx())


def _align(sample_weight: Any, term: tf.Tensor) -> tf.Tensor:
    """Line the weights up with the term's leading axes, where broadcasting would use the trailing ones."""
    if keras.tree.is_nested(sample_weight):
        raise ValueError(
            "Expected one array of sample weights for a per-example loss. Received one for each output: "
            "apply them in `compute_losses`, and give a scalar."
        )
    weights = _widen(sample_weight)
    while weights.shape.rank > term.shape.rank:
        weights = tf.squeeze(weights, -1)
    while weights.shape.rank < term.shape.rank:
        weights = weights[..., None]
    return weights
