"""The parametric rectifier, with one slope a channel."""

from typing import Any

import keras
from keras import ops

from kerasml.layers.base import Shape, Tensor, channels_of


@keras.saving.register_keras_serializable(package="kerasml")
class PReLU(keras.layers.Layer):
    """A rectifier that learns its negative slope, one for each channel of the last axis.

        y[..., i] = x[..., i] if x[..., i] > 0 else alpha[i] * x[..., i]

    `keras.layers.PReLU` by default has a slope for each pixel, starting at 0, which ties a model to one
    image size. He et al., "Delving Deep into Rectifiers", 2015. Weight decay would pull the slopes towards
    ReLU, so the paper leaves them out of it: `optimizer.exclude_from_weight_decay(var_names=["alpha"])`.

    Args:
        alpha_initializer: The slopes' initializer. By default they start at 0.25.
        alpha_regularizer: The slopes' regularizer.
        alpha_constraint: The slopes' constraint.

    Example:
        >>> PReLU()(np.array([[-4.0, 2.0]])).numpy().tolist()
        [[-1.0, 2.0]]
    """

    def __init__(
        self,
        alpha_initializer: Any = None,
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.alpha_initializer = keras.initializers.get(alpha_initializer) or keras.initializers.Constant(
            0.25
        )
        self.alpha_regularizer = keras.regularizers.get(alpha_regularizer)
        self.alpha_constraint = keras.constraints.get(alpha_constraint)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        channels = channels_of(input_shape)
        self.alpha = self.add_weight(
            name="alpha",
            shape=(channels,),
            initializer=self.alpha_initializer,
            regularizer=self.alpha_regularizer,
            constraint=self.alpha_constraint,
        )
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: channels})

    def call(self, inputs: Tensor) -> Tensor:
        # The LiteRT converter makes one PRELU op of just this form, with slopes of an example's rank.
        alpha = ops.reshape(self.alpha, (1,) * (len(inputs.shape) - 2) + (-1,))
        return ops.relu(inputs) + -alpha * ops.relu(-inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "alpha_initializer": keras.initializers.serialize(self.alpha_initializer),
            "alpha_regularizer": keras.regularizers.serialize(self.alpha_regularizer),
            "alpha_constraint": keras.constraints.serialize(self.alpha_constraint),
        }
