"""The base of the optimizers that state an update rule."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf
from keras import ops

from kerasml import _private, arguments

Tensor: TypeAlias = Any
LearningRate: TypeAlias = float | keras.optimizers.schedules.LearningRateSchedule | Callable[[], Any]


def bias_correction(beta: float, step: Tensor) -> Tensor:
    """1 - beta ** step: the share of a moving average that is no longer its initial zero."""
    return -ops.expm1(step * math.log(beta)) if beta else ops.ones_like(step)


class UpdateRule(_private.OptimizerHooks, abc.ABC):
    """An optimizer given by the scalars of a step and by the update of one variable.

    Keras adds clipping, weight decay, accumulation, averaging, loss scaling and distribution.
    """

    slots: tuple[str, ...]  # The state kept for each variable, which starts at zero.
    hyperparameters: tuple[str, ...]  # The attributes that `get_config` adds to Keras's.

    def __init__(self, learning_rate: LearningRate, **kwargs: Any) -> None:
        if not callable(learning_rate):
            learning_rate = arguments.number("learning_rate", learning_rate, at_least=0)
        # Keras takes a wrong value of these in silence, or fails at the first step.
        for name in ("clipnorm", "clipvalue", "global_clipnorm", "loss_scale_factor"):
            if kwargs.get(name) is not None:
                arguments.number(name, kwargs[name], above=0)
        if kwargs.get("weight_decay") is not None:
            arguments.number("weight_decay", kwargs["weight_decay"], at_least=0)
        if kwargs.get("gradient_accumulation_steps") is not None:
            arguments.integer(
                "gradient_accumulation_steps", kwargs["gradient_accumulation_steps"], at_least=2
            )
        super().__init__(learning_rate=learning_rate, **kwargs)

    @abc.abstractmethod
    def coefficients(self, step: Tensor, learning_rate: Tensor) -> tuple[Tensor, ...]:
        """The scalars that all variables share at this step, which counts from 1. Both are float64."""

    @abc.abstractmethod
    def update(self, gradient: Tensor, variable: Tensor, state: Sequence[Tensor], *scalars: Tensor) -> None:
        """Update `variable` and its `state` (one variable a slot), given the `coefficients`."""

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._state = [self.add_optimizer_variables(variables, slot) for slot in self.slots]

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> None:
        # A sparse gradient may repeat a row. Its parts must be summed before they are clipped or squared.
        dense = [tf.convert_to_tensor(g) if isinstance(g, tf.IndexedSlices) else g for g in grads]
        super().apply(dense, trainable_variables)

    def prepare_step(self, learning_rate: Tensor) -> tuple[Tensor, ...]:
        return self.coefficients(ops.cast(self.iterations + 1, "float64"), ops.cast(learning_rate, "float64"))

    def update_step(self, gradient: Tensor, variable: Tensor, coefficients: Sequence[Tensor]) -> None:
        state = [slot[self.index_of(variable)] for slot in self._state]
        scalars = [ops.cast(scalar, variable.dtype) for scalar in coefficients]
        self.update(ops.cast(gradient, variable.dtype), variable, state, *scalars)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **{name: getattr(self, name) for name in self.hyperparameters}}
