"""Lookahead, around any optimizer."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kerasml import _private, arguments
from kerasml.optimizers.base import LearningRate, Tensor


@keras.saving.register_keras_serializable(package="kerasml")
class Lookahead(_private.OptimizerHooks):
    """Lets another optimizer take `sync_period` steps, and keeps only part of the way it went.

        slow = w;    w <- `sync_period` steps of the inner optimizer;    w <- slow + slow_step_size (w - slow)

    The learning rate, clipping, weight decay and accumulation are the inner optimizer's. With accumulation,
    a step is one update of the weights. Zhang et al., "Lookahead Optimizer: k steps forward, 1 step back",
    2019.

    Args:
        inner_optimizer: A Keras optimizer, or the name of one.
        sync_period: The number of inner steps in a cycle (the paper's k).
        slow_step_size: The share of a cycle's way that is kept (the paper's alpha).
        name: The optimizer's name.

    Example:
        >>> weight, optimizer = keras.Variable(0.0), Lookahead(keras.optimizers.SGD(1.0), sync_period=2)
        >>> for _ in range(4):
        ...     optimizer.apply([ops.array(-1.0)], [weight])
        ...     print(float(weight), end=" ")
        1.0 1.0 2.0 2.0
    """

    def __init__(
        self,
        inner_optimizer: keras.optimizers.Optimizer | str,
        sync_period: int = 5,
        slow_step_size: float = 0.5,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate=0.0, name=name)
        arguments.instance("inner_optimizer", inner_optimizer, keras.optimizers.Optimizer, str)
        if isinstance(inner_optimizer, keras.optimizers.LossScaleOptimizer):
            # `compile` would not see it, and would have the gradients unscaled twice.
            expected = "free of loss scaling: write LossScaleOptimizer(Lookahead(...))"
            raise arguments.invalid("inner_optimizer", expected, inner_optimizer)
        self.inner_optimizer = keras.optimizers.get(inner_optimizer)
        self.sync_period = arguments.integer("sync_period", sync_period)
        self.slow_step_size = arguments.number("slow_step_size", slow_step_size, above=0, at_most=1)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        if not self.inner_optimizer.built:
            self.inner_optimizer.build(variables)
        self._slow_weights = self.add_optimizer_variables(variables, "slow")
        # The inner optimizer may have taken steps before, or be in the middle of accumulating one.
        self._cycle_start = self.add_variable((), keras.initializers.Constant(-1), "int", name="cycle_start")

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> None:
        if len(grads) == 0:
            return
        if trainable_variables is not None:
            trainable_variables = list(trainable_variables)
            self.build(trainable_variables)
        if self.built:
            # Taken here and not in `build`, the slow weights follow any that were loaded in between.
            _when(lambda: self._cycle_start < 0, self._begin_cycle)
        self.inner_optimizer.apply(grads, trainable_variables)
        _when(lambda: self.iterations - self._cycle_start >= self.sync_period, self._end_cycle)

    def _begin_cycle(self) -> None:
        for weight, slow in self._pairs():
            self.assign(slow, weight)
        self.assign(self._cycle_start, self.iterations)

    def _end_cycle(self) -> None:
        for weight, slow in self._pairs():
            self.assign_add(weight, (slow - weight) * (1 - self.slow_step_size))
            if weight.constraint is not None:
                self.assign(weight, weight.constraint(weight))
        self.assign(self._cycle_start, -1)

    def _pairs(self) -> list[tuple[keras.Variable, keras.Variable]]:
        pairs = zip(_private.built_for(self), self._slow_weights, strict=True)
        return [(weight, slow) for weight, slow in pairs if slow is not None]

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, *self.inner_optimizer.variables]

    @property
    def iterations(self) -> Tensor:
        return self.inner_optimizer.iterations

    @property
    def learning_rate(self) -> Tensor:
        return self.inner_optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: LearningRate) -> None:
        self.inner_optimizer.learning_rate = learning_rate

    @property
    def loss_scale_factor(self) -> float | None:
        return self.inner_optimizer.loss_scale_factor

    @loss_scale_factor.setter
    def loss_scale_factor(self, factor: float | None) -> None:
        # Keras's constructor sets it before there is an inner optimizer.
        if hasattr(self, "inner_optimizer"):
            self.inner_optimizer.loss_scale_factor = factor

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        self.inner_optimizer.exclude_from_weight_decay(var_list, var_names)

    def finalize_variable_values(self, var_list: Sequence[keras.Variable]) -> None:
        self.inner_optimizer.finalize_variable_values(var_list)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        super().set_weights(weights)
        self.inner_optimizer.set_weights(weights[len(super().variables) :])

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "inner_optimizer": keras.optimizers.serialize(self.inner_optimizer),
            "sync_period": self.sync_period,
            "slow_step_size": self.slow_step_size,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        inner_optimizer = keras.optimizers.deserialize(config["inner_optimizer"], custom_objects)
        return cls(**{**config, "inner_optimizer": inner_optimizer})


def _when(condition: Callable[[], Tensor], action: Callable[[], None]) -> None:
    """Branch once for all replicas: `tf.distribute` refuses an assignment in a branch within one."""
    tf.distribute.get_replica_context().merge_call(lambda _: ops.cond(condition(), action, lambda: None))
