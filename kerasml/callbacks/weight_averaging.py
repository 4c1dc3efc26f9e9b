"""Stochastic weight averaging, and the batch statistics that averaged weights need."""

import collections
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasml import _private, arguments
from kerasml.callbacks.rates import settable_optimizers
from kerasml.diagnose import probe
from kerasml.trainer.feed import Feed


class StochasticWeightAveraging(keras.callbacks.Callback):
    """Ends training with the mean of the weights at the ends of the last epochs.

        w = (w_start + w_(start + period) + ...) / count

    At a constant rate, SGD circles a wide minimum, and the mean lies nearer its centre. Batch statistics are
    then recomputed, as none were ever gathered for these weights. Izmailov et al., "Averaging Weights Leads
    to Wider Optima and Better Generalization", 2018.

    Args:
        x: Training inputs, as for `predict`. Needed only by a model with batch normalization.
        start_from_epoch: The first epoch to average, counted from 0. By default, the last quarter is.
        period: The epochs from one sample to the next: for a cyclic rate, the length of a cycle.
        learning_rate: A constant rate for the averaged epochs. The earlier one is put back afterwards.
        batch_size, steps: How to read `x`.

    Attributes:
        count: How many epochs were averaged. With none, the weights are left alone.

    Example:
        >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
        >>> model.compile(keras.optimizers.SGD(1.0), "mse")  # Each step jumps to the far side of w = 3.
        >>> averaging = StochasticWeightAveraging()
        >>> _ = model.fit(np.ones(1), np.full(1, 3), epochs=8, callbacks=[averaging], verbose=0)
        >>> round(model.get_weights()[0].item(), 3)
        3.0
    """

    saved_attributes = ("count", "_means", "_rates")

    def __init__(
        self,
        x: Any = None,
        *,
        start_from_epoch: int | None = None,
        period: int = 1,
        learning_rate: float | None = None,
        batch_size: int = 128,
        steps: int | None = None,
    ) -> None:
        super().__init__()
        if start_from_epoch is not None:
            start_from_epoch = arguments.integer("start_from_epoch", start_from_epoch, at_least=0)
        if learning_rate is not None:
            learning_rate = arguments.number("learning_rate", learning_rate, above=0)
        self.start_from_epoch, self.learning_rate = start_from_epoch, learning_rate
        self.period = arguments.integer("period", period)
        self._feed = None if x is None else _feed(x, batch_size, steps)
        self.count = 0

    def on_train_begin(self, logs: Any = None) -> None:
        epochs = self.params["epochs"]
        self._start = 3 * epochs // 4 if self.start_from_epoch is None else self.start_from_epoch
        if self._start >= epochs > 0:
            raise arguments.invalid("start_from_epoch", f"below the {epochs} epochs of this fit", self._start)
        self._require_data()
        self._optimizers = [] if self.learning_rate is None else settable_optimizers(self)
        self._rates: list[float] = []  # Those to put back.
        self._means: list[np.ndarray] = []
        self.count = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch <= self._start:
            # A run that is resumed with more epochs may have begun to average too early.
            self._put_rates_back()
            self.count, self._means = 0, []
        if epoch >= self._start:
            self._rates = self._rates or [float(optimizer.learning_rate) for optimizer in self._optimizers]
            for optimizer in self._optimizers:
                optimizer.learning_rate = self.learning_rate

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._require_data()  # A model that was not built may have made its layers only now.
        if epoch < self._start or (epoch - self._start) % self.period:
            return
        weights = [weight.numpy() for weight in self.model.trainable_weights]
        self.count += 1
        means = self._means or weights
        self._means = [mean + (new - mean) / self.count for mean, new in zip(means, weights, strict=True)]

    def on_train_end(self, logs: Any = None) -> None:
        self._put_rates_back()
        if self.count:
            for weight, mean in zip(self.model.trainable_weights, self._means, strict=True):
                weight.assign(mean)
            if self._feed is not None:
                _recompute(self.model, self._feed)
        self._means = []

    def _put_rates_back(self) -> None:
        for optimizer, rate in zip(self._optimizers, self._rates, strict=False):
            optimizer.learning_rate = rate
        self._rates = []

    def _require_data(self) -> None:
        if self._feed is None and (layers := _normalizers(self.model)):
            expected = f"the training inputs, from which to recompute the statistics of {layers[0].name}"
            raise arguments.invalid("x", expected, None)


def recompute_batch_statistics(
    model: keras.Model, x: Any, *, batch_size: int = 128, steps: int | None = None
) -> None:
    """Set each trainable `BatchNormalization`'s statistics to the mean and variance of its inputs over `x`.

    It takes one pass, in which those layers normalize by the batch, and all others run as in inference:
    dropout would inflate the variance.

    Example:
        >>> model = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization()])
        >>> recompute_batch_statistics(model, np.array([[1.0], [5.0]]))
        >>> [weight.numpy().item() for weight in model.non_trainable_weights]
        [3.0, 4.0]
    """
    _recompute(arguments.instance("model", model, keras.Model), _feed(x, batch_size, steps))


def _feed(x: Any, batch_size: int, steps: int | None) -> Feed:
    # Shuffled, because a batch of one class would be normalized unlike any in training.
    feed = Feed(x, batch_size=batch_size, steps=steps, shuffle=True)
    feed.require_end()
    return feed


def _normalizers(model: keras.Model) -> list[keras.layers.BatchNormalization]:
    layers = _private.all_layers(model)
    return [
        layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
    ]


def _recompute(model: keras.Model, feed: Feed) -> None:
    if not (layers := _normalizers(model)):
        return

    def sums(batch: Any) -> dict[int, tf.Tensor]:
        found: dict[int, Any] = collections.defaultdict(float)

        def measure(layer: keras.Layer, call: Callable[..., Any], inputs: Any, **kwargs: Any) -> Any:
            found[layers.index(layer)] += _power_sums(inputs, layer.axis, kwargs.get("mask"))
            return call(inputs, **kwargs | {"training": True})

        with probe.untouched(model), probe.intercepted(layers, measure):
            model(keras.utils.unpack_x_y_sample_weight(_private.restore_nones(batch))[0], training=False)
        return dict(found)

    traced = (
        sums if model.run_eagerly else tf.function(sums, autograph=False).get_concrete_function(feed.spec)
    )
    totals: dict[int, Any] = collections.defaultdict(float)
    for batch in feed:
        for index, values in traced(batch).items():
            totals[index] += values.numpy()
    for index, (count, first, second) in totals.items():
        layer, mean = layers[index], first / count
        variance = np.maximum(second / count - mean**2, 0)
        layer.moving_mean.assign(mean)
        layer.moving_variance.assign(variance)
        if layer.renorm:
            deviation = np.sqrt(variance + layer.epsilon)
            layer.renorm_mean.assign(mean)
            layer.renorm_stddev.assign(deviation)
            layer.moving_stddev.assign(deviation)


def _power_sums(inputs: tf.Tensor, axis: int, mask: Any) -> tf.Tensor:
    """For each channel, the sums of x^0, x^1 and x^2. In float32 a large mean would swamp the variance."""
    values = tf.cast(inputs, "float64")
    weights = tf.ones_like(values)
    if mask is not None:
        weights *= tf.expand_dims(tf.cast(mask, "float64"), axis)
    others = [index for index in range(values.shape.rank) if index != axis % values.shape.rank]
    return tf.stack(
        [tf.reduce_sum(term, others) for term in (weights, weights * values, weights * values * values)]
    )
