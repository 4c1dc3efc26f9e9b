"""RMSProp and Adagrad as they are taught: the gradient over a root mean square of its past values."""

import abc
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasml import arguments
from kerasml.optimizers.base import LearningRate, Tensor, UpdateRule


class _RootMeanSquare(UpdateRule):
    slots = ("mean_square",)

    def __init__(self, learning_rate: LearningRate, epsilon: float, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        self.epsilon = arguments.number("epsilon", epsilon, above=0)

    @abc.abstractmethod
    def share(self, step: Tensor) -> Tensor:
        """The newest gradient's share of the mean."""

    def coefficients(self, step: Tensor, learning_rate: Tensor) -> tuple[Tensor, ...]:
        return learning_rate, self.share(step)

    def update(self, gradient: Tensor, variable: Tensor, state: Sequence[Tensor], *scalars: Tensor) -> None:
        (mean_square,), (rate, share) = state, scalars
        self.assign_add(mean_square, (ops.square(gradient) - mean_square) * share)
        self.assign_sub(variable, gradient / (ops.sqrt(mean_square) + self.epsilon) * rate)


@keras.saving.register_keras_serializable(package="kerasml")
class TextbookRMSprop(_RootMeanSquare):
    """RMSProp whose sigma starts at the first gradient's absolute value.

        sigma = |g| at first, and then sigma <- sqrt(rho sigma^2 + (1 - rho) g^2)
        w <- w - learning_rate * g / (sigma + epsilon)

    `keras.optimizers.RMSprop` starts sigma at 0, which makes its first step 1 / sqrt(1 - rho) times as
    long, and has epsilon under the root. Tieleman and Hinton, "Neural Networks for Machine Learning",
    lecture 6.5, 2012.

    Args:
        learning_rate: A number, a schedule or a function of no arguments.
        rho: The decay of the squared gradient's moving average.
        epsilon: Keeps the divisor from zero.
        **kwargs: The arguments of every Keras optimizer, such as `weight_decay` and `clipnorm`.

    Example:
        >>> weight = keras.Variable(1.0)
        >>> TextbookRMSprop(learning_rate=0.25).apply([ops.array(80.0)], [weight])
        >>> float(weight)  # the first step is as long as the rate
        0.75
    """

    hyperparameters = ("rho", "epsilon")

    def __init__(
        self, learning_rate: LearningRate = 0.001, rho: float = 0.9, epsilon: float = 1e-7, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, epsilon, **kwargs)
        self.rho = arguments.number("rho", rho, at_least=0, below=1)

    def share(self, step: Tensor) -> Tensor:
        return ops.where(step > 1, 1 - self.rho, ops.ones_like(step))


@keras.saving.register_keras_serializable(package="kerasml")
class TextbookAdagrad(_RootMeanSquare):
    """Adagrad that divides by the root *mean* square of all past gradients.

        sigma = sqrt((g_1^2 + ... + g_t^2) / t)
        w <- w - learning_rate * g / (sigma + epsilon)

    `keras.optimizers.Adagrad` divides by the root of the sum, so its steps shrink as 1 / sqrt(t); these
    do not. Duchi, Hazan and Singer, "Adaptive Subgradient Methods for Online Learning and Stochastic
    Optimization", 2011.

    Args:
        learning_rate: A number, a schedule or a function of no arguments.
        epsilon: Keeps the divisor from zero.
        **kwargs: The arguments of every Keras optimizer, such as `weight_decay` and `clipnorm`.

    Example:
        >>> weight, optimizer = keras.Variable(1.0), TextbookAdagrad(learning_rate=0.25)
        >>> for _ in range(3):
        ...     optimizer.apply([ops.array(80.0)], [weight])
        >>> float(weight)  # a steady gradient keeps its step
        0.25
    """

    hyperparameters = ("epsilon",)

    def __init__(self, learning_rate: LearningRate = 0.001, epsilon: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(learning_rate, epsilon, **kwargs)

    def share(self, step: Tensor) -> Tensor:
        return 1 / step
