"""The loss on a data set as a function of one vector of weights, with its first two derivatives."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasml import arguments
from kerasml.diagnose import probe
from kerasml.trainer import replicas

_SMALL = 20  # Lanczos takes this many products anyway, and they give the whole matrix.


class Landscape:
    """The compiled loss with `training=False`, regularizers included, around the model's present weights."""

    def __init__(self, model: keras.Model, batches: list[Any], spec: Any) -> None:
        self._model = arguments.instance("model", model, keras.Model)
        self._variables = model.trainable_weights
        if not self._variables:
            raise ValueError(f"Expected a built model with trainable weights. {model.name} has none.")
        # A list, because Lanczos needs the same matrix in every product, and a dataset may be random.
        self._batches = batches
        self._sizes = [int(replicas.batch_size(batch)) for batch in self._batches]
        self.weights = np.concatenate([variable.numpy().ravel() for variable in self._variables])
        self._origin = tf.constant(self.weights)
        vector = tf.TensorSpec.from_tensor(self._origin)
        self._loss, self._derivatives = (
            tf.function(function, autograph=False).get_concrete_function(spec, vector)
            for function in (self._batch_loss, self._batch_derivatives)
        )

    def loss(self, offset: np.ndarray | float = 0.0) -> float:
        return float(self._mean(self._loss, self.weights + offset))

    def gradient(self) -> np.ndarray:
        return self._mean(lambda *args: self._derivatives(*args)[0], self.weights)

    def product(self, vector: np.ndarray) -> np.ndarray:
        """The Hessian times a vector, which is the gradient of `gradient . vector` (Pearlmutter, 1994)."""
        return self._mean(lambda *args: self._derivatives(*args)[1], np.ravel(vector))

    def extremes(self, tolerance: float) -> list[tuple[float, np.ndarray]]:
        """The smallest and the largest eigenvalue, each with its unit eigenvector."""
        first = self._dominant(0.0, tolerance)
        # Most eigenvalues crowd near 0, where a relative tolerance is never met. Shifted, the other end of
        # the spectrum is the one of greatest magnitude.
        return sorted([first, self._dominant(2 * first[0], tolerance)], key=lambda pair: pair[0])

    def largest(self, tolerance: float) -> tuple[float, np.ndarray]:
        first = self._dominant(0.0, tolerance)
        return first if first[0] >= 0 else self._dominant(2 * first[0], tolerance)

    def unflatten(self, vector: np.ndarray) -> list[np.ndarray]:
        """One array for each trainable weight."""
        parts = np.split(vector, np.cumsum(self._counts())[:-1])
        return [part.reshape(v.shape).astype(v.dtype) for part, v in zip(parts, self._variables, strict=True)]

    def _dominant(self, shift: float, tolerance: float) -> tuple[float, np.ndarray]:
        """The eigenvalue that is furthest from `shift`."""
        from scipy.sparse import linalg

        size = len(self.weights)
        start = np.random.default_rng(0).normal(size=size)
        if not np.isfinite(first := self.product(start)).all():
            raise ValueError("The loss has no finite second derivative here. Did training diverge?")
        if not first.any():
            return 0.0, start / np.linalg.norm(start)
        if size <= _SMALL:
            values, vectors = np.linalg.eigh([self.product(row) - shift * row for row in np.eye(size)])
        else:
            operator = linalg.LinearOperator((size, size), lambda v: self.product(v) - shift * v, dtype=float)
            values, vectors = linalg.eigsh(operator, k=1, which="LM", v0=start, tol=tolerance)
        index = np.abs(values).argmax()
        return float(values[index] + shift), vectors[:, index]

    def _counts(self) -> list[int]:
        return [int(np.prod(variable.shape)) for variable in self._variables]

    def _mean(self, function: Callable[..., Any], vector: np.ndarray) -> np.ndarray:
        tensor = tf.constant(vector.astype(self.weights.dtype))
        total = np.zeros(())
        for batch, size in zip(self._batches, self._sizes, strict=True):
            total = total + size * np.asarray(function(batch, tensor), float)
        return total / sum(self._sizes)

    def _batch_loss(self, batch: Any, weights: tf.Tensor) -> tf.Tensor:
        parts = zip(self._variables, tf.split(weights, self._counts()), strict=True)
        with probe.untouched(self._model, [(v, tf.reshape(part, v.shape)) for v, part in parts]):
            objectives = probe.objectives(self._model, batch, training=False)
        if len(objectives) != 1:
            raise ValueError(f"Expected a model with one loss. {self._model.name} has {len(objectives)}.")
        return objectives[0][0]

    def _batch_derivatives(self, batch: Any, vector: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        weights = tf.identity(self._origin)
        with tf.GradientTape() as outer:
            outer.watch(weights)
            with tf.GradientTape() as inner:
                inner.watch(weights)
                loss = self._batch_loss(batch, weights)
            gradient = inner.gradient(loss, weights, unconnected_gradients="zero")
            slope = tf.reduce_sum(gradient * vector)
        return gradient, outer.gradient(slope, weights, unconnected_gradients="zero")
