"""An affine warp that a network chooses for each image."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from kerasml import arguments
from kerasml.layers.base import Shape, Tensor, channels_of


def warp(images: Tensor, theta: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
    """Sample `images` (batch, height, width, channels) bilinearly at `theta @ (x, y, 1)`, with zeros outside.

    `theta` is (batch, 2, 3). x runs right and y down, from -1 to 1 between the outer edges of an image.
    Unlike `keras.ops.image.affine_transform` on TensorFlow, this has a gradient for `theta`.
    """
    images, theta = ops.convert_to_tensor(images), ops.convert_to_tensor(theta)
    batch, height, width, channels = ops.shape(images)
    rows, columns = output_size or (height, width)
    x = ops.reshape(_centers(columns, theta.dtype), (1, 1, -1))
    y = ops.reshape(_centers(rows, theta.dtype), (1, -1, 1))
    theta = ops.reshape(theta, (-1, 6, 1, 1))
    across = _neighbors(theta[:, 0] * x + theta[:, 1] * y + theta[:, 2], width)
    down = _neighbors(theta[:, 3] * x + theta[:, 4] * y + theta[:, 5], height)

    pixels = ops.reshape(images, (-1, channels))
    first_row = ops.reshape(ops.arange(batch, dtype="int32") * height, (-1, 1, 1))
    return sum(
        ops.take(pixels, (first_row + row) * width + column, axis=0)
        * ops.cast(ops.expand_dims(row_weight * column_weight, -1), images.dtype)
        for row, row_weight in down
        for column, column_weight in across
    )


def _centers(size: Tensor, dtype: Any) -> Tensor:
    return (2 * ops.cast(ops.arange(size, dtype="int32"), dtype) + 1) / ops.cast(size, dtype) - 1


def _neighbors(coordinate: Tensor, size: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The index and the weight of the pixel on either side of a coordinate, along one axis."""
    position = ((coordinate + 1) * ops.cast(size, coordinate.dtype) - 1) / 2
    before = ops.floor(position)
    fraction = position - before
    neighbors = []
    for index, weight in ((before, 1 - fraction), (before + 1, fraction)):
        inside = ops.clip(ops.cast(index, "int32"), 0, size - 1)
        neighbors.append((inside, weight * ops.cast(ops.cast(inside, index.dtype) == index, weight.dtype)))
    return neighbors


@keras.saving.register_keras_serializable(package="kerasml")
class SpatialTransformer(keras.layers.Layer):
    """Learns to shift, scale, rotate and shear each image, from the task's loss alone.

        theta = dense(localization(images)),    a 2x3 matrix for each image
        outputs(x, y) = images(theta @ (x, y, 1)),    bilinear, with zeros outside the image

    x runs right and y down, from -1 to 1 between the outer edges of an image. The layer adds the dense
    layer itself and starts it at the identity. Jaderberg et al., "Spatial Transformer Networks", 2015.

    Args:
        localization: A layer or model from images (batch, height, width, channels) to (batch, features).
        output_size: The output's (height, width). By default, the input's.

    Example:
        >>> localization = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(32, "relu")])
        >>> transformer = SpatialTransformer(localization, output_size=(14, 14))
        >>> transformer(np.ones((1, 28, 28, 1))).shape
        TensorShape([1, 14, 14, 1])
        >>> transformer.locate(np.ones((1, 28, 28, 1))).numpy().tolist()
        [[[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]]
    """

    def __init__(
        self, localization: keras.layers.Layer, output_size: Sequence[int] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if output_size is not None:
            if not isinstance(output_size, Sequence) or len(output_size) != 2:
                raise arguments.invalid("output_size", "(height, width) or None", output_size)
            output_size = tuple(arguments.integer("output_size", size) for size in output_size)
        self.localization = arguments.instance("localization", localization, keras.layers.Layer)
        self.output_size = output_size
        self.regression = keras.layers.Dense(
            6,
            kernel_initializer="zeros",
            bias_initializer=keras.initializers.Constant(np.eye(2, 3).ravel().tolist()),
            # Half precision cannot place a sample within a pixel of a large image.
            dtype="float64" if self.compute_dtype == "float64" else "float32",
            name="regression",
        )
        self.input_spec = keras.InputSpec(ndim=4)
        if not self.trainable:
            self.localization.trainable = self.regression.trainable = False

    def build(self, input_shape: Shape) -> None:
        channels_of(input_shape)
        # A symbolic call builds any layer, even one with no `build` of its own.
        features = self.localization(keras.KerasTensor(input_shape, dtype=self.compute_dtype))
        shape: Shape = getattr(features, "shape", ())
        if len(shape) != 2 or shape[-1] is None:
            raise arguments.invalid("localization", "a layer whose output is (batch, features)", features)
        with keras.name_scope(self.regression.name):
            self.regression.build(shape)

    def locate(self, images: Tensor, training: bool = False) -> Tensor:
        """Return the matrix `theta` of each image, as (batch, 2, 3)."""
        return ops.reshape(self.regression(self.localization(images, training=training)), (-1, 2, 3))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return warp(inputs, self.locate(inputs, training=training), self.output_size)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], *(self.output_size or input_shape[1:3]), input_shape[3])

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "localization": keras.saving.serialize_keras_object(self.localization),
            "output_size": self.output_size,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        localization = keras.saving.deserialize_keras_object(config["localization"])
        return cls(**{**config, "localization": localization})
