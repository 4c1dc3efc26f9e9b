"""The identity, with its gradient turned around."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from kerasml import arguments
from kerasml.layers.base import Shape, Tensor


@keras.saving.register_keras_serializable(package="kerasml")
class GradientReversal(keras.layers.Layer):
    """Passes its input on, and sends the gradient back negated and scaled.

        y = x,    dL/dx = -strength * dL/dy

    The layers after it minimize the loss while those before it maximize it, in one plain `fit`.
    Ganin and Lempitsky, "Unsupervised Domain Adaptation by Backpropagation", 2015.

    Args:
        strength: The scale of the reversed gradient. It is kept in a weight, so assigning to
            `layer.strength` takes effect in a compiled model, and is saved with it.

    Example:
        >>> features = keras.Input((16,))
        >>> reversal = GradientReversal(strength=0.1)
        >>> domain = keras.layers.Dense(1)(reversal(features))
        >>> reversal.strength = 0.5  # in a callback, say
    """

    def __init__(self, strength: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._strength = self.add_weight(
            name="strength",
            shape=(),
            initializer=keras.initializers.Constant(arguments.number("strength", strength, at_least=0)),
            trainable=False,
        )
        self.supports_masking = True

    @property
    def strength(self) -> float:
        """The scale of the reversed gradient."""
        return float(self._strength.numpy())

    @strength.setter
    def strength(self, strength: float) -> None:
        self._strength.assign(arguments.number("strength", strength, at_least=0))

    def call(self, inputs: Tensor) -> Tensor:
        # A product is a plain tensor: reading the variable inside would make it an input of the gradient.
        scale = ops.cast(-1.0 * self._strength, inputs.dtype)

        @ops.custom_gradient
        def reverse(x: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
            def gradient(*args: Tensor, upstream: Tensor = None) -> Tensor:
                return ops.multiply(args[0] if upstream is None else upstream, scale)

            return x, gradient

        return reverse(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "strength": self.strength}
