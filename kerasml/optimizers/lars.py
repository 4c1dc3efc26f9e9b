"""Layer-wise adaptive rate scaling."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasml import arguments
from kerasml.optimizers.base import LearningRate, Tensor, UpdateRule


@keras.saving.register_keras_serializable(package="kerasml")
class LARS(UpdateRule):
    """Momentum whose step for each kernel is in proportion to that kernel's norm. For large batches.

        trust = trust_coefficient |w| / (|g| + weight_decay |w|),    or 1 if |w| or the divisor is 0
        m <- momentum m + learning_rate * trust * (g + weight_decay w)
        w <- w - m

    You, Gitman and Ginsburg, "Large Batch Training of Convolutional Networks", 2017.

    Args:
        learning_rate: A number, a schedule or a function of no arguments.
        momentum: The decay of the past steps.
        trust_coefficient: The length of a step at rate 1, as a share of the kernel's norm.
        exclude_vectors: Whether weights with fewer than two axes (biases, normalization scales) take plain
            momentum steps, with no trust ratio and no decay. A bias starts at zero, so its norm is no guide.
        **kwargs: The arguments of every Keras optimizer. `weight_decay` enters as above, not decoupled.

    Example:
        >>> kernel = keras.Variable([[3.0, 4.0]])
        >>> LARS(learning_rate=1.0, trust_coefficient=0.1).apply([ops.array([[0.0, 1000.0]])], [kernel])
        >>> kernel.numpy().round(4).tolist()  # moved by a tenth of its norm
        [[3.0, 3.5]]
    """

    slots = ("momentum",)
    hyperparameters = ("momentum", "trust_coefficient", "exclude_vectors")
    decouples_weight_decay = False

    def __init__(
        self,
        learning_rate: LearningRate = 0.1,
        momentum: float = 0.9,
        trust_coefficient: float = 0.001,
        exclude_vectors: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.momentum = arguments.number("momentum", momentum, at_least=0, below=1)
        self.trust_coefficient = arguments.number("trust_coefficient", trust_coefficient, above=0)
        self.exclude_vectors = arguments.instance("exclude_vectors", exclude_vectors, bool)

    def coefficients(self, step: Tensor, learning_rate: Tensor) -> tuple[Tensor, ...]:
        return (learning_rate,)

    def update(self, gradient: Tensor, variable: Tensor, state: Sequence[Tensor], *scalars: Tensor) -> None:
        (momentum,), (rate,) = state, scalars
        if len(variable.shape) >= 2 or not self.exclude_vectors:
            length, divisor = _norm(variable), _norm(gradient)
            if self.weight_decay and self.decays(variable):
                gradient += self.weight_decay * variable
                divisor += self.weight_decay * length
            trust = self.trust_coefficient * length / divisor
            rate *= ops.where(ops.minimum(length, divisor) > 0, trust, 1.0)
        step = momentum * self.momentum + gradient * rate
        self.assign(momentum, step)
        self.assign_sub(variable, step)


def _norm(x: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(x)))
