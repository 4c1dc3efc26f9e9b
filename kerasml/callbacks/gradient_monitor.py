"""Watching each layer's gradients and units during training."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasml import _private, arguments
from kerasml.diagnose import layer_health, probe
from kerasml.diagnose.layer_health import LayerHealth, LayerRecord
from kerasml.trainer.feed import Feed

_ACTIVATIONS = (keras.layers.Activation, keras.layers.ReLU)


class GradientMonitor(keras.callbacks.Callback):
    """Measures every layer on one fixed batch, before training and after each epoch.

    It records the norms of the loss's gradient for the layer's outputs and for its weights, the share of
    units that are 0 on every example, and the share of sigmoid or tanh outputs whose slope is below a tenth
    of its peak. Training is not affected. Glorot and Bengio, "Understanding the difficulty of training deep
    feedforward neural networks", 2010.

    Args:
        x, y, sample_weight: Training data, as for `fit`. One batch is drawn from it.
        batch_size: The size of that batch, for arrays. In a small one, rarely active units look dead.
        period: The epochs from one measurement to the next.
        verbose: If 1, print the diagnosis at the end of training unless it is "healthy".

    Attributes:
        records: For each number of finished epochs, a `LayerRecord` of each layer, from input to output.

    Example:
        >>> hidden = [keras.layers.Dense(16, "sigmoid") for _ in range(10)]
        >>> model = keras.Sequential([keras.Input((4,)), *hidden, keras.layers.Dense(4)])
        >>> model.compile("sgd", "mse")
        >>> x = np.random.default_rng(0).normal(size=(64, 4))
        >>> monitor = GradientMonitor(x, x, verbose=0)
        >>> _ = model.fit(x, x, callbacks=[monitor], verbose=0)
        >>> monitor.diagnosis().verdict
        'vanishing gradients'
    """

    saved_attributes = ("_rows",)

    def __init__(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        batch_size: int = 256,
        period: int = 1,
        verbose: int = 1,
    ) -> None:
        super().__init__()
        self.period = arguments.integer("period", period)
        self.verbose = arguments.one_of("verbose", verbose, (0, 1))
        feed = Feed(x, y, sample_weight, batch_size=batch_size, shuffle=True)
        with feed.epoch():
            self._batch = next(feed.open())
        self.records: dict[int, list[LayerRecord]] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        self.records = {}

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self.records and self.model.built:
            self.records[epoch] = self._measure()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        finished = epoch + 1
        if finished % self.period == 0 or finished == self.params["epochs"] or self.model.stop_training:
            self.records[finished] = self._measure()

    def on_train_end(self, logs: Any = None) -> None:
        if self.verbose and self.records and (diagnosis := self.diagnosis()).verdict != "healthy":
            print(diagnosis)

    def diagnosis(self) -> LayerHealth:
        """The verdict on the latest measurement, with a plot of them all."""
        if not self.records:
            raise ValueError("There is nothing to diagnose yet. Pass this callback to `fit` first.")
        return layer_health.judge(self.records)

    @property
    def _rows(self) -> list[Any]:
        """`records` as plain values, for a checkpoint."""
        return [(epoch, [vars(record) for record in records]) for epoch, records in self.records.items()]

    @_rows.setter
    def _rows(self, rows: list[Any]) -> None:
        self.records = {epoch: [LayerRecord(**fields) for fields in records] for epoch, records in rows}

    def _measure(self) -> list[LayerRecord]:
        model = self.model
        weights = {id(variable): tf.identity(variable.value) for variable in model.trainable_weights}
        outputs: dict[keras.Layer, list[tf.Tensor]] = {}
        watched = [layer for layer in _private.all_layers(model) if _is_watched(layer)]

        def note(layer: keras.Layer, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            output = keras.tree.flatten(result)[0]
            if isinstance(output, tf.Tensor) and output.dtype.is_floating:
                tape.watch(output)
                outputs.setdefault(layer, []).append(output)
            return result

        values = [(variable, weights[id(variable)]) for variable in model.trainable_weights]
        with tf.GradientTape(persistent=True) as tape, probe.intercepted(watched, note):
            tape.watch(weights)
            with probe.untouched(model, values):
                objectives = probe.objectives(model, self._batch, training=True)

        records = []
        for index, (loss, networks) in enumerate(objectives):
            members = {layer for network in networks for layer in _private.all_layers(network)}
            layers = [layer for layer in outputs if layer in members]
            sources = [(outputs[layer], [weights[id(v)] for v in _weights(layer)]) for layer in layers]
            for layer, (signal, gradient) in zip(layers, tape.gradient(loss, sources), strict=True):
                # A confident classifier's output is meant to be 0 or saturated.
                units = (None, None) if layer is layers[-1] else _units(layer, outputs[layer])
                records.append(LayerRecord(layer.name, index, _norm(signal), _norm(gradient), *units))
        return records


def _weights(layer: keras.Layer) -> list[keras.Variable]:
    return [weight for weight in _private.own_weights(layer) if weight.trainable and layer.trainable]


def _is_watched(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.Model):
        return False
    return isinstance(layer, _ACTIVATIONS) or bool(_weights(layer))


def _norm(gradients: list[Any]) -> float | None:
    found = [np.asarray(tf.convert_to_tensor(g), float) for g in gradients if g is not None]
    return float(np.sqrt(sum(np.square(gradient).sum() for gradient in found))) if found else None


def _units(layer: keras.Layer, outputs: list[tf.Tensor]) -> tuple[float | None, float | None]:
    """The shares of dead units and of saturated outputs, where the activation allows either."""
    activation = getattr(layer, "activation", None)
    first = getattr(layer, "data_format", keras.config.image_data_format()) == "channels_first"
    arrays = [np.moveaxis(output.numpy(), 1 if first and output.ndim > 2 else -1, -1) for output in outputs]
    if isinstance(layer, keras.layers.ReLU) or activation in (
        keras.activations.relu,
        keras.activations.relu6,
    ):
        dead = [~array.reshape(-1, array.shape[-1]).any(axis=0) for array in arrays]
        return float(np.concatenate(dead).mean()), None
    if activation in (keras.activations.sigmoid, keras.activations.tanh):
        values = np.concatenate([array.ravel() for array in arrays])
        values = 2 * values - 1 if activation is keras.activations.sigmoid else values
        return None, float(np.mean(1 - values**2 < 0.1))
    return None, None
