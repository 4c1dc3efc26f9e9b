"""Rectified Adam."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasml import arguments
from kerasml.optimizers.base import LearningRate, Tensor, UpdateRule, bias_correction

# The paper asks for more than 4; its authors' code, PyTorch and Optax wait for 5, as rho is an estimate.
_THRESHOLD = 5.0


@keras.saving.register_keras_serializable(package="kerasml")
class RAdam(UpdateRule):
    """Adam with a built-in warm-up: it adapts the rate only as far as the past gradients allow.

        m <- beta_1 m + (1 - beta_1) g         m^ = m / (1 - beta_1^t)
        v <- beta_2 v + (1 - beta_2) g^2       v^ = v / (1 - beta_2^t)
        limit = 2 / (1 - beta_2) - 1           rho = limit - 2 t beta_2^t / (1 - beta_2^t)
        r = sqrt((rho - 4) (rho - 2) limit / ((limit - 4) (limit - 2) rho))
        w <- w - learning_rate * (r m^ / (sqrt(v^) + epsilon) if rho > 5 else m^)

    Liu et al., "On the Variance of the Adaptive Learning Rate and Beyond", 2020.

    Args:
        learning_rate: A number, a schedule or a function of no arguments.
        beta_1: The decay of the gradient's moving average.
        beta_2: The decay of the squared gradient's moving average.
        epsilon: Keeps the divisor from zero.
        **kwargs: The arguments of every Keras optimizer, such as `weight_decay` and `clipnorm`.

    Example:
        >>> weight = keras.Variable(1.0)
        >>> RAdam(learning_rate=0.25).apply([ops.array(2.0)], [weight])  # the first steps do not adapt
        >>> float(weight)
        0.5
    """

    slots = ("momentum", "velocity")
    hyperparameters = ("beta_1", "beta_2", "epsilon")

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1 = arguments.number("beta_1", beta_1, at_least=0, below=1)
        self.beta_2 = arguments.number("beta_2", beta_2, at_least=0, below=1)
        self.epsilon = arguments.number("epsilon", epsilon, above=0)

    def coefficients(self, step: Tensor, learning_rate: Tensor) -> tuple[Tensor, ...]:
        def variance(rho: Any) -> Any:
            return rho / ((rho - 4) * (rho - 2))

        correction = bias_correction(self.beta_2, step)
        limit = 2 / (1 - self.beta_2) - 1
        # A small difference of large numbers: in float32 it crosses the threshold a step early.
        rho = limit - 2 * step * (1 - correction) / correction
        adapts = rho > _THRESHOLD
        rectifier = ops.sqrt(variance(max(limit, _THRESHOLD)) / variance(rho))
        rate = learning_rate / bias_correction(self.beta_1, step)
        # A divisor of 0 * sqrt(v) + 1 gives the plain step without a branch over the weights.
        return (
            ops.where(adapts, rate * rectifier, rate),
            ops.where(adapts, ops.rsqrt(correction), 0.0),
            ops.where(adapts, self.epsilon, ops.ones_like(step)),
        )

    def update(self, gradient: Tensor, variable: Tensor, state: Sequence[Tensor], *scalars: Tensor) -> None:
        (momentum, velocity), (rate, scale, offset) = state, scalars
        self.assign_add(momentum, (gradient - momentum) * (1 - self.beta_1))
        self.assign_add(velocity, (ops.square(gradient) - velocity) * (1 - self.beta_2))
        self.assign_sub(variable, momentum / (ops.sqrt(velocity) * scale + offset) * rate)
