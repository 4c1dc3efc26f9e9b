"""An optimizer whose one learning rate suits any trained model."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from kerasml.optimizers.base import Tensor, UpdateRule, bias_correction

_BETA_1, _BETA_2 = 0.9, 0.99


class RelativeAdam(UpdateRule):
    """Adam, with each tensor's steps in proportion to the size that its values start with.

    No absolute rate would do: a first layer that takes 0 to 255, or one with batch normalization folded in,
    can have weights a thousand times smaller than its neighbour's.
    """

    slots = ("momentum", "velocity")
    hyperparameters = ()

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        # A bias may well start at 0, and must still be able to move.
        floors = [1e-9 if len(variable.shape) > 1 else 0.05 for variable in variables]
        sizes = [np.sqrt(np.mean(np.square(variable.numpy(), dtype=np.float64))) for variable in variables]
        self.sizes = np.maximum(sizes, floors)

    def coefficients(self, step: Tensor, learning_rate: Tensor) -> tuple[Tensor, ...]:
        return (learning_rate * ops.sqrt(bias_correction(_BETA_2, step)) / bias_correction(_BETA_1, step),)

    def update(self, gradient: Tensor, variable: Tensor, state: Sequence[Tensor], *scalars: Tensor) -> None:
        (rate,), (momentum, velocity) = scalars, state
        size = float(self.sizes[self.index_of(variable)])
        self.assign_add(momentum, (gradient - momentum) * (1 - _BETA_1))
        self.assign_add(velocity, (ops.square(gradient) - velocity) * (1 - _BETA_2))
        self.assign_sub(variable, rate * size * momentum / (ops.sqrt(velocity) + 1e-8 / size))
