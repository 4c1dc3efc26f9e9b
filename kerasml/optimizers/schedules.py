"""Schedules that adjust a learning rate, or any other schedule."""

from typing import Any, Self

import keras
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from kerasml import arguments
from kerasml.optimizers.base import Tensor


class _Adjustment(LearningRateSchedule):
    hyperparameters: tuple[str, ...]

    def __init__(self, learning_rate: float | LearningRateSchedule) -> None:
        if not isinstance(learning_rate, LearningRateSchedule):
            learning_rate = arguments.number("learning_rate", learning_rate, at_least=0)
        self.learning_rate = learning_rate

    def _unadjusted(self, step: Tensor) -> Tensor:
        rate = self.learning_rate
        return ops.convert_to_tensor(rate(step) if callable(rate) else rate, keras.config.floatx())

    def get_config(self) -> dict[str, Any]:
        return {
            "learning_rate": keras.saving.serialize_keras_object(self.learning_rate),
            **{name: getattr(self, name) for name in self.hyperparameters},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        learning_rate = keras.saving.deserialize_keras_object(config["learning_rate"])
        return cls(**{**config, "learning_rate": learning_rate})


@keras.saving.register_keras_serializable(package="kerasml")
class WarmUp(_Adjustment):
    """A straight climb to the start of any schedule, which then runs from its own step 0.

        rate(t) = initial + (schedule(0) - initial) * t / warmup_steps    if t < warmup_steps
                  schedule(t - warmup_steps)                              otherwise

    Goyal et al., "Accurate, Large Minibatch SGD: Training ImageNet in 1 Hour", 2017.

    Args:
        learning_rate: The number or the schedule that follows the warm-up.
        warmup_steps: The length of the climb, in batches. With 0 there is none.
        initial_learning_rate: The rate at step 0.

    Example:
        >>> schedule = WarmUp(keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5), warmup_steps=2)
        >>> [float(schedule(step)) for step in range(5)]
        [0.0, 0.5, 1.0, 0.5, 0.25]
    """

    hyperparameters = ("warmup_steps", "initial_learning_rate")

    def __init__(
        self,
        learning_rate: float | LearningRateSchedule,
        warmup_steps: int,
        initial_learning_rate: float = 0.0,
    ) -> None:
        super().__init__(learning_rate)
        self.warmup_steps = arguments.integer("warmup_steps", warmup_steps, at_least=0)
        self.initial_learning_rate = arguments.number(
            "initial_learning_rate", initial_learning_rate, at_least=0
        )

    def __call__(self, step: Tensor) -> Tensor:
        rate = self._unadjusted(ops.maximum(step - self.warmup_steps, 0))
        if not self.warmup_steps:
            return rate
        progress = ops.minimum(ops.cast(step, rate.dtype) / self.warmup_steps, 1.0)
        return (1 - progress) * self.initial_learning_rate + progress * rate


@keras.saving.register_keras_serializable(package="kerasml")
class LinearScaling(_Adjustment):
    """A rate or a schedule that was tuned for one batch size, scaled for another.

        rate(t) = schedule(t) * batch_size / base_batch_size

    The rule is for SGD and momentum, and needs a `WarmUp` when the factor is large.
    Goyal et al., "Accurate, Large Minibatch SGD: Training ImageNet in 1 Hour", 2017.

    Args:
        learning_rate: The number or the schedule for `base_batch_size`. Its steps are not rescaled.
        batch_size: The number of examples in one update, over all replicas and accumulated batches.
        base_batch_size: The batch size that `learning_rate` was tuned for.

    Example:
        >>> schedule = WarmUp(LinearScaling(0.125, batch_size=8192), 100, initial_learning_rate=0.125)
        >>> float(schedule(0)), float(schedule(100))
        (0.125, 4.0)
    """

    hyperparameters = ("batch_size", "base_batch_size")

    def __init__(
        self, learning_rate: float | LearningRateSchedule, batch_size: int, base_batch_size: int = 256
    ) -> None:
        super().__init__(learning_rate)
        self.batch_size = arguments.integer("batch_size", batch_size)
        self.base_batch_size = arguments.integer("base_batch_size", base_batch_size)

    def __call__(self, step: Tensor) -> Tensor:
        return self._unadjusted(step) * (self.batch_size / self.base_batch_size)
