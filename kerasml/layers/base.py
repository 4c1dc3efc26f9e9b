"""What the layers share: type names, a shape check, and the base of the layers that unfold."""

import abc
from typing import Any, TypeAlias

import keras

from kerasml import arguments

Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]


def channels_of(input_shape: Shape) -> int:
    """The size of the last axis, which must be known and must not be the batch."""
    if len(input_shape) < 2 or input_shape[-1] is None:
        raise arguments.invalid("input_shape", "(batch, ..., channels), with known channels", input_shape)
    return input_shape[-1]


class Unfoldable(keras.layers.Layer, abc.ABC):
    """A layer around one plain Keras layer, `self.layer`, which exports as a sequence of plain layers."""

    layer: keras.layers.Layer

    def build(self, input_shape: Shape) -> None:
        if not self.layer.built:
            with keras.name_scope(self.layer.name):
                self.layer.build(input_shape)

    @abc.abstractmethod
    def unfold(self) -> list[keras.layers.Layer]:
        """Return new, built, plain layers that in sequence give this layer's output at inference.

        The last one has this layer's name, so that a model's outputs keep theirs.
        """

    def _copy_of_layer(self, name: str) -> keras.layers.Layer:
        if not self.built:
            raise ValueError(
                f"Expected `{self.name}` to be built before `unfold()`. Call it on an input first."
            )
        copy = type(self.layer).from_config({**self.layer.get_config(), "name": name})
        copy.build_from_config(self.get_build_config())
        copy.set_weights(self.layer.get_weights())
        return copy
