"""Random networks in which known channels are dead, built without any of the code under test.

Each tensor carries a mask of its dead channels. Every layer that mixes channels gets zero weights on the
dead ones, so they cannot affect the output, whatever values they hold.
"""

from dataclasses import dataclass

import keras
import numpy as np
from keras import layers

import kerasml
from tests.edge.helpers import randomize


@dataclass
class Tensor:
    value: keras.KerasTensor
    dead: np.ndarray


class Builder:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.rank = int(self.rng.integers(1, 3))
        self.dead_units = self.units = 0

    def layer(self, name, *args, **kwargs):
        return getattr(layers, name.replace("*", f"{self.rank}D"))(*args, **kwargs)

    def pattern(self, width=None):
        """A new group of channels. Each half has as many dead ones, at different places."""
        width = width or int(self.rng.choice([4, 6, 8]))
        count = self.rng.integers(1, width // 2)
        self.dead_units, self.units = self.dead_units + 2 * count, self.units + width
        return np.concatenate([self.rng.permutation(width // 2) < count for _ in range(2)])

    def mix(self, x, dead, kind=None, activation=None, layer=None):
        kind = kind or self.rng.choice(["Conv*", "Conv*", "Dense", "SeparableConv*", "Conv*Transpose"])
        options = {} if kind == "Dense" else {"kernel_size": int(self.rng.choice([1, 3])), "padding": "same"}
        layer = layer or self.layer(kind, len(dead), activation=activation, **options)
        value = layer(x.value)
        kernel = layer.pointwise_kernel if "Separable" in kind else layer.kernel
        kernel.assign(kernel * (~x.dead if "Transpose" in kind else ~x.dead[:, None]))
        return Tensor(value, dead)

    def per_channel(self, x):
        make = self.rng.choice(
            [
                layers.BatchNormalization,
                layers.ReLU,
                kerasml.layers.PReLU,
                lambda: layers.PReLU(),
                lambda: layers.PReLU(shared_axes=list(range(1, self.rank + 1))),
                lambda: layers.Activation("sigmoid"),
                lambda: layers.Dropout(0.5),
                lambda: layers.GroupNormalization(groups=-1),
                lambda: self.layer("DepthwiseConv*", 3, padding="same"),
                lambda: self.layer("AveragePooling*", 2, strides=1, padding="same"),
                lambda: self.layer("MaxPooling*", 2, strides=1, padding="same"),
                lambda: lambda value: keras.ops.tanh(value * 0.5 + 1),
            ]
        )
        return Tensor(make()(x.value), x.dead)

    def plain(self, x):
        return self.per_channel(self.mix(x, self.pattern()))

    def residual(self, x):
        x = self.mix(x, self.pattern())
        branch = self.mix(self.plain(x), x.dead)
        merge = self.rng.choice([layers.Add(), layers.Maximum(), lambda pair: pair[0] - pair[1]])
        return Tensor(merge([x.value, branch.value]), x.dead)

    def squeeze_and_excite(self, x):
        x = self.plain(x)
        pooled = Tensor(self.layer("GlobalAveragePooling*")(x.value), x.dead)
        gate = self.mix(self.mix(pooled, self.pattern(), "Dense", "tanh"), x.dead, "Dense", "sigmoid")
        gate = layers.Reshape((*[1] * self.rank, len(x.dead)))(gate.value)
        return Tensor(layers.Multiply()([x.value, gate]), x.dead)

    def concatenate(self, x):
        parts = [self.plain(x), x, self.plain(x)]
        joined = layers.Concatenate()([part.value for part in parts])
        return self.per_channel(Tensor(joined, np.concatenate([part.dead for part in parts])))

    def multiplier(self, x):
        layer = self.layer("DepthwiseConv*", 3, depth_multiplier=2, padding="same")
        return Tensor(layer(x.value), x.dead.repeat(2))

    def grouped(self, x):
        x, dead = self.plain(x), self.pattern()
        layer = self.layer("Conv*", len(dead), 3, groups=2, padding="same")
        value = layer(x.value)
        alive = (~x.dead).reshape(2, -1).T.repeat(len(dead) // 2, axis=1)
        layer.kernel.assign(layer.kernel * alive)
        return Tensor(value, dead)

    def shared(self, x):
        first = self.mix(x, self.pattern())
        second, dead = self.mix(x, first.dead), self.pattern()
        layer = layers.Dense(len(dead), activation="tanh")
        both = [self.mix(part, dead, "Dense", layer=layer).value for part in (first, second)]
        return Tensor(layers.Concatenate()(both), np.tile(dead, 2))

    def nested(self, x):
        inner = keras.Input(x.value.shape[1:])
        result = self.residual(Tensor(inner, x.dead))
        return Tensor(keras.Model(inner, result.value)(x.value), result.dead)

    def maxout(self, x):
        dead = self.pattern()
        return Tensor(kerasml.layers.Maxout(3)(self.mix(x, dead.repeat(3)).value), dead)

    def build(self):
        inputs = keras.Input((*[4] * self.rank, 3))
        x = Tensor(inputs, np.zeros(3, bool))
        blocks = [self.plain, self.residual, self.squeeze_and_excite, self.concatenate, self.multiplier]
        for block in self.rng.choice([*blocks, self.grouped, self.shared, self.nested, self.maxout], 3):
            x = block(x)
        if self.rng.random() < 0.5:
            x = Tensor(layers.Flatten()(x.value), np.tile(x.dead, 4**self.rank))
        else:
            x = Tensor(layers.Reshape((-1, len(x.dead)))(x.value), x.dead)
        hidden = self.mix(x, self.pattern(), "Dense", "tanh")
        return randomize(keras.Model(inputs, self.mix(hidden, np.zeros(3, bool), "Dense").value))
