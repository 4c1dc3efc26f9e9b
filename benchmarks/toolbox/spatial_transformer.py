"""One CNN on rotated, scaled and shifted digits, with and without a spatial transformer before it."""

from pathlib import Path

import keras
import numpy as np
from keras import layers
from scipy import ndimage

from benchmarks.figure import Figure
from benchmarks.toolbox import digits
from kerasml.layers import SpatialTransformer

SIZE = 42


def distort(examples: digits.Examples, seed: int) -> digits.Examples:
    """Turn each digit by up to 45 degrees, scale it by 0.7 to 1.2, and shift it in a larger frame."""
    (images, labels), random = examples, np.random.default_rng(seed)
    distorted = np.empty((len(images), SIZE, SIZE, 1), "float32")
    for image, target in zip(images, distorted, strict=True):
        angle, scale = random.uniform(-np.pi / 4, np.pi / 4), random.uniform(0.7, 1.2)
        matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / scale
        center = (SIZE - 1) / 2 + random.uniform(-7, 7, size=2)
        offset = (len(image) - 1) / 2 - matrix @ center
        target[..., 0] = ndimage.affine_transform(image, matrix, offset, (SIZE, SIZE), order=1)
    return distorted, labels


def features() -> list[keras.Layer]:
    return [
        layers.Conv2D(16, 5, strides=2, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(padding="same"),
        layers.Flatten(),
        layers.Dense(64, activation="relu"),
    ]


def network(transformer: bool) -> keras.Model:
    keras.utils.set_random_seed(0)
    front = [SpatialTransformer(keras.Sequential(features()))] if transformer else []
    return keras.Sequential([keras.Input((SIZE, SIZE, 1)), *front, *features(), layers.Dense(10)])


def error(model: keras.Model, train: digits.Examples, held_out: digits.Examples) -> float:
    return digits.error_after_training(
        model, train, held_out, optimizer=keras.optimizers.Adam, rate=2e-3, epochs=4, batch_size=64
    )


def run(data: Path | None) -> list[Figure]:
    train, test = distort(digits.load("train", data), seed=0), distort(digits.load("test", data), seed=1)
    ours, plain = (error(network(transformer), train, test) for transformer in (True, False))
    name = "Spatial transformer, distorted MNIST test error % (baseline: the same CNN without it)"
    return [Figure(name, ours, plain, "below the baseline", ours < plain)]
