"""AdaBelief."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasml import arguments
from kerasml.optimizers.base import LearningRate, Tensor, UpdateRule, bias_correction


@keras.saving.register_keras_serializable(package="kerasml")
class AdaBelief(UpdateRule):
    """Adam that divides by the gradient's spread about its average, so a steady gradient gets long steps.

        m <- beta_1 m + (1 - beta_1) g                        m^ = m / (1 - beta_1^t)
        s <- beta_2 s + (1 - beta_2) (g - m)^2 + epsilon      s^ = s / (1 - beta_2^t)
        w <- w - learning_rate * m^ / (sqrt(s^) + epsilon)

    Zhuang et al., "AdaBelief Optimizer: Adapting Stepsizes by the Belief in Observed Gradients", 2020.

    Args:
        learning_rate: A number, a schedule or a function of no arguments.
        beta_1: The decay of the gradient's moving average.
        beta_2: The decay of the spread's moving average.
        epsilon: Keeps the divisor from zero. It is also under the root, so it is far smaller than Adam's.
        **kwargs: The arguments of every Keras optimizer, such as `weight_decay` and `clipnorm`.

    Example:
        >>> weight = keras.Variable(1.0)
        >>> AdaBelief(learning_rate=0.09).apply([ops.array(2.0)], [weight])  # 0.09 * 2 / (2 - 0.2)
        >>> round(float(weight), 4)
        0.9
    """

    slots = ("momentum", "spread")
    hyperparameters = ("beta_1", "beta_2", "epsilon")

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-16,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1 = arguments.number("beta_1", beta_1, at_least=0, below=1)
        self.beta_2 = arguments.number("beta_2", beta_2, at_least=0, below=1)
        self.epsilon = arguments.number("epsilon", epsilon, above=0)

    def coefficients(self, step: Tensor, learning_rate: Tensor) -> tuple[Tensor, ...]:
        # Correcting the rate and epsilon instead of the averages saves two passes over the weights.
        root = ops.sqrt(bias_correction(self.beta_2, step))
        return learning_rate * root / bias_correction(self.beta_1, step), self.epsilon * root

    def update(self, gradient: Tensor, variable: Tensor, state: Sequence[Tensor], *scalars: Tensor) -> None:
        (momentum, spread), (rate, offset) = state, scalars
        self.assign_add(momentum, (gradient - momentum) * (1 - self.beta_1))
        surprise = ops.square(gradient - momentum)
        self.assign_add(spread, (surprise - spread) * (1 - self.beta_2) + self.epsilon)
        self.assign_sub(variable, momentum / (ops.sqrt(spread) + offset) * rate)
