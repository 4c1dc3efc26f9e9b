"""Maxout, alone and joined to a dense or convolutional layer."""

import functools
from typing import Any

import keras
from keras import ops

from kerasml import arguments
from kerasml.layers.base import Shape, Tensor, Unfoldable, channels_of


@keras.saving.register_keras_serializable(package="kerasml")
class Maxout(keras.layers.Layer):
    """The maximum over each run of `pieces` adjacent channels of the last axis.

        y[..., i] = max(x[..., i * pieces : (i + 1) * pieces])

    After a linear layer this is a learned convex activation, of which ReLU is one case.
    Goodfellow et al., "Maxout Networks", 2013.

    Args:
        pieces: How many channels make one output. It must divide the number of channels.

    Example:
        >>> Maxout(pieces=2)(np.array([[5.0, 7.0, -1.0, 1.0]])).numpy().tolist()
        [[7.0, 1.0]]
    """

    def __init__(self, pieces: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pieces = arguments.integer("pieces", pieces)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        units = self.compute_output_shape(inputs.shape)[-1]
        runs = ops.reshape(inputs, (-1, self.pieces))
        if training:
            # TensorFlow is slow along a short last axis, and XLA in the gradient of a reduction.
            maxima = functools.reduce(ops.maximum, ops.unstack(ops.transpose(runs), self.pieces))
        else:
            maxima = ops.max(runs, axis=1)  # One op on a device, and no copy.
        # With -1 for the batch, the exported graph needs no shape arithmetic.
        return ops.reshape(maxima, (-1, *ops.shape(inputs)[1:-1], units))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        channels = channels_of(input_shape)
        if channels % self.pieces:
            raise arguments.invalid("pieces", f"a divisor of the {channels} input channels", self.pieces)
        return (*input_shape[:-1], channels // self.pieces)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pieces": self.pieces}


class _LinearMaxout(Unfoldable):
    """A Keras layer of type `linear` with `pieces` outputs for each of ours, and then `Maxout`."""

    linear: type[keras.layers.Layer]
    width: str  # The name of the argument that counts the outputs.

    def __init__(self, width: int, pieces: int, **kwargs: Any) -> None:
        own = ("name", "dtype", "trainable", "activity_regularizer", "input_shape")
        super().__init__(**{key: kwargs.pop(key) for key in own if key in kwargs})
        if (activation := kwargs.get("activation")) not in (None, "linear"):
            raise arguments.invalid("activation", "None, as the maximum is the activation", activation)
        shared = {"dtype": self.dtype_policy, "trainable": self.trainable}
        self.pieces = arguments.integer("pieces", pieces)
        self.layer = self.linear(width * self.pieces, name="linear", **shared, **kwargs)
        self.maxout = Maxout(self.pieces, name="maxout", **shared)
        self.supports_masking = self.layer.supports_masking
        if (data_format := getattr(self.layer, "data_format", "channels_last")) != "channels_last":
            raise arguments.invalid("data_format", "'channels_last'", data_format)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.maxout.build(self.layer.compute_output_shape(input_shape))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self.maxout(self.layer(inputs), training=training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.maxout.compute_output_shape(self.layer.compute_output_shape(input_shape))

    def unfold(self) -> list[keras.layers.Layer]:
        """Return a copy of the linear layer, and a `Maxout` that has this layer's name."""
        linear = self._copy_of_layer(f"{self.name}_linear")
        maxout = Maxout(self.pieces, **super().get_config())
        maxout.build_from_config(self.maxout.get_build_config())
        return [linear, maxout]

    def get_config(self) -> dict[str, Any]:
        return {
            **self.layer.get_config(),
            **super().get_config(),
            self.width: getattr(self, self.width),
            "pieces": self.pieces,
        }


@keras.saving.register_keras_serializable(package="kerasml")
class MaxoutDense(_LinearMaxout):
    """A dense layer whose every unit is the maximum of `pieces` affine functions.

        y[..., i] = max over j < pieces of (x @ kernel + bias)[..., i * pieces + j]

    Goodfellow et al., "Maxout Networks", 2013. The paper pairs it with dropout and a max-norm constraint.

    Args:
        units: The number of outputs.
        pieces: The number of affine functions for each output.
        **kwargs: Any argument of `keras.layers.Dense` but `activation`.

    Example:
        >>> MaxoutDense(240, pieces=5, kernel_constraint="max_norm")(np.ones((1, 784))).shape
        TensorShape([1, 240])
    """

    linear = keras.layers.Dense
    width = "units"

    def __init__(self, units: int, pieces: int = 2, **kwargs: Any) -> None:
        units = arguments.integer("units", units)
        super().__init__(units, pieces, **kwargs)
        self.units = units


class _MaxoutConv(_LinearMaxout):
    width = "filters"

    def __init__(
        self, filters: int, kernel_size: int | tuple[int, ...], pieces: int = 2, **kwargs: Any
    ) -> None:
        filters = arguments.integer("filters", filters)
        super().__init__(filters, pieces, kernel_size=kernel_size, **kwargs)
        self.filters = filters
        if filters % self.layer.groups:
            raise arguments.invalid("groups", f"a divisor of the {filters} filters", self.layer.groups)


@keras.saving.register_keras_serializable(package="kerasml")
class MaxoutConv1D(_MaxoutConv):
    """A 1D convolution whose every output channel is the maximum of `pieces` filters.

        y[..., i] = max over j < pieces of (conv(x, kernel) + bias)[..., i * pieces + j]

    Goodfellow et al., "Maxout Networks", 2013.

    Args:
        filters: The number of output channels.
        kernel_size: The length of the window.
        pieces: The number of filters for each output channel.
        **kwargs: Any argument of `keras.layers.Conv1D` but `activation`. Channels come last.

    Example:
        >>> MaxoutConv1D(8, 3, pieces=2, padding="causal")(np.ones((1, 128, 6))).shape
        TensorShape([1, 128, 8])
    """

    linear = keras.layers.Conv1D


@keras.saving.register_keras_serializable(package="kerasml")
class MaxoutConv2D(_MaxoutConv):
    """A 2D convolution whose every output channel is the maximum of `pieces` filters.

        y[..., i] = max over j < pieces of (conv(x, kernel) + bias)[..., i * pieces + j]

    Goodfellow et al., "Maxout Networks", 2013.

    Args:
        filters: The number of output channels.
        kernel_size: The height and width of the window.
        pieces: The number of filters for each output channel.
        **kwargs: Any argument of `keras.layers.Conv2D` but `activation`. Channels come last.

    Example:
        >>> MaxoutConv2D(8, 3, pieces=2, padding="same")(np.ones((1, 28, 28, 1))).shape
        TensorShape([1, 28, 28, 8])
    """

    linear = keras.layers.Conv2D
