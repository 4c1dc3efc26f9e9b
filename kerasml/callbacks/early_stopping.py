"""Early stopping that keeps the best weights."""

import math
import time
import warnings
from typing import Any

import keras
import numpy as np

from kerasml import _private, arguments

_DEFAULT_PATIENCE = 10


class EarlyStopping(keras.callbacks.Callback):
    """Stops when any of the criteria given is met, or the loss is not finite, and restores the best weights.

    With E the monitored loss, and T the training losses of the last `strip_length` epochs:

        generalization loss   GL = 100 (E / lowest E so far - 1)
        progress              P = 1000 (mean T / min T - 1)
        progress quotient     PQ = GL / P

    Progress is checked at the end of each strip. Prechelt, "Early Stopping - But When?", 1998.

    Args:
        monitor: The metric to watch. "auto" is "val_loss" where there is one, and otherwise "loss".
        patience: Stop after this many measurements without improvement. With no criterion given, it is 10.
        min_delta: The least change that counts as an improvement for `patience`.
        generalization_loss: Stop when GL exceeds this, say 2.
        progress_quotient: Stop when PQ exceeds this, say 0.75.
        min_progress: Stop when P is below this, say 0.1.
        strip_length: The epochs in a strip.
        time_limit: Stop this many seconds after `fit` began, even within an epoch.
        mode: Whether the "min" or the "max" of `monitor` is best. "auto" asks the metric.
        start_from_epoch: Ignore `monitor` before this epoch, counted from 0.
        restore_best_weights: End with the best epoch's weights, whether or not training stopped early.
        verbose: If 1, print why training stopped.

    Attributes:
        reason: The name of the criterion that stopped training, "not finite", or None.
        best, best_epoch, stopped_epoch: The best value of `monitor`, and epochs counted from 0.

    Example:
        >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        >>> model.compile(keras.optimizers.SGD(2.0), "mse")  # Far too high a rate.
        >>> stopping = EarlyStopping(patience=2)
        >>> _ = model.fit(np.ones((4, 1)), np.ones(4), epochs=50, callbacks=[stopping], verbose=0)
        >>> stopping.reason, stopping.best_epoch, stopping.stopped_epoch
        ('patience', 0, 2)
    """

    every_batch = False
    saved_attributes = (
        "best",
        "best_epoch",
        "_name",
        "_sign",
        "_to_beat",
        "_wait",
        "_training_losses",
        "_weights",
    )

    def __init__(
        self,
        monitor: str = "auto",
        *,
        patience: int | None = None,
        min_delta: float = 0.0,
        generalization_loss: float | None = None,
        progress_quotient: float | None = None,
        min_progress: float | None = None,
        strip_length: int = 5,
        time_limit: float | None = None,
        mode: str = "auto",
        start_from_epoch: int = 0,
        restore_best_weights: bool = True,
        verbose: int = 0,
    ) -> None:
        super().__init__()
        self.monitor = arguments.instance("monitor", monitor, str)
        self.mode = arguments.one_of("mode", mode, ("auto", "min", "max"))
        self.generalization_loss = _limit("generalization_loss", generalization_loss)
        self.progress_quotient = _limit("progress_quotient", progress_quotient)
        self.min_progress = _limit("min_progress", min_progress)
        self.time_limit = _limit("time_limit", time_limit)
        if patience is None and not (generalization_loss or progress_quotient or min_progress or time_limit):
            patience = _DEFAULT_PATIENCE
        self.patience = patience if patience is None else arguments.integer("patience", patience, at_least=0)
        self.min_delta = arguments.number("min_delta", min_delta, at_least=0)
        self.strip_length = arguments.integer("strip_length", strip_length, at_least=2)
        self.start_from_epoch = arguments.integer("start_from_epoch", start_from_epoch, at_least=0)
        self.restore_best_weights = arguments.instance("restore_best_weights", restore_best_weights, bool)
        self.verbose = arguments.one_of("verbose", verbose, (0, 1))
        self._check_mode(self.mode)
        self._reset()

    def _reset(self) -> None:
        self.reason: str | None = None
        self.best: float | None = None
        self.best_epoch: int | None = None
        self.stopped_epoch: int | None = None
        self._name: str | None = None
        self._sign, self._to_beat, self._wait = 1, math.inf, 0
        self._training_losses: list[float] = []
        self._weights: list[np.ndarray] = []
        self._began = time.monotonic()

    def on_train_begin(self, logs: Any = None) -> None:
        self._reset()
        # What to return to if the very first epoch diverges.
        self._keep_weights()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite((logs or {}).get("loss", 0.0)):
            self._stop("not finite")
        elif self._out_of_time():
            self._stop("time_limit")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = logs or {}
        value = self._monitored(logs)
        # The loss is measured before each update, so the last update may have diverged unseen.
        numbers = [logs.get("loss", 0.0), value or 0.0, *(w.numpy() for w in self.model.trainable_weights)]
        if not all(np.isfinite(number).all() for number in numbers):
            self.reason = None
            self._stop("not finite")
        elif epoch >= self.start_from_epoch:
            self._training_losses.append(logs.get("loss", math.nan))
            if value is not None:
                self._record(epoch, value)
            self._stop(self._criterion_met(value))
        if self._out_of_time():
            self._stop("time_limit")
        if self.reason:
            self.stopped_epoch = epoch

    def on_train_end(self, logs: Any = None) -> None:
        if logs and self._name is None:
            warnings.warn(f"EarlyStopping never saw {self.monitor!r}. Pass `validation_data`.", stacklevel=2)
        restores = bool(self._weights) and (self.best is not None or self.reason == "not finite")
        if restores:
            self.model.set_weights(self._weights)
        if self.verbose and self.stopped_epoch is not None:
            source = "the start" if self.best_epoch is None else f"epoch {self.best_epoch + 1}"
            restored = f" Restored the weights of {source}." if restores else ""
            print(f"Stopped in epoch {self.stopped_epoch + 1}: {self.reason}.{restored}")
        self._weights = []

    def _monitored(self, logs: dict[str, Any]) -> float | None:
        """The monitored value, or None in an epoch without validation."""
        name = self.monitor
        if name == "auto":
            name = "val_loss" if "val_loss" in logs or self._name == "val_loss" else "loss"
        if name not in logs:
            awaited = name.startswith("val_") and not any(key.startswith("val_") for key in logs)
            if self._name is None and not awaited:
                arguments.one_of("monitor", name, list(logs))
            return None
        if name != self._name:
            mode = _private.best_mode(self.model, name) if self.mode == "auto" else self.mode
            self._check_mode(mode)
            self._name, self._sign = name, 1 if mode == "min" else -1
            self.best, self._to_beat = None, math.inf
        return float(logs[name])

    def _record(self, epoch: int, value: float) -> None:
        if self.best is None or self._sign * value < self._sign * self.best:
            self.best, self.best_epoch = value, epoch
            self._keep_weights()
        self._wait += 1
        if self._sign * value < self._to_beat:
            self._to_beat, self._wait = self._sign * value - self.min_delta, 0

    def _criterion_met(self, value: float | None) -> str | None:
        strip = self._training_losses[-self.strip_length :]
        strip_ends = len(self._training_losses) % self.strip_length == 0
        if value is not None and self.best is not None:
            if self.patience is not None and self._wait >= max(self.patience, 1):
                return "patience"
            if self.generalization_loss and 100 * _excess(value, self.best) > self.generalization_loss:
                return "generalization_loss"
            if (
                self.progress_quotient
                and strip_ends
                and 100 * _excess(value, self.best) > self.progress_quotient * _progress(strip)
            ):
                return "progress_quotient"
        if self.min_progress and strip_ends and _progress(strip) < self.min_progress:
            return "min_progress"
        return None

    def _check_mode(self, mode: str) -> None:
        if mode == "max" and (self.generalization_loss or self.progress_quotient):
            raise arguments.invalid("monitor", "a loss to minimize, for Prechelt's criteria", self.monitor)

    def _keep_weights(self) -> None:
        if self.restore_best_weights and self.model.built:
            self._weights = self.model.get_weights()

    def _out_of_time(self) -> bool:
        return self.time_limit is not None and time.monotonic() - self._began >= self.time_limit

    def _stop(self, reason: str | None) -> None:
        if reason:
            self.reason = self.reason or reason
            self.model.stop_training = True


def _limit(name: str, value: float | None) -> float | None:
    return None if value is None else arguments.number(name, value, above=0)


def _excess(value: float, lowest: float) -> float:
    """`value / lowest - 1`, extended to losses that reach zero or are negative."""
    if lowest == 0:
        return math.inf if value > 0 else 0.0
    return (value - lowest) / abs(lowest)


def _progress(strip: list[float]) -> float:
    return 1000 * _excess(sum(strip) / len(strip), min(strip))
