"""A Maxout MLP on permutation-invariant MNIST: no convolution, and no shifted or warped images.

It reads 70 principal components with Gaussian noise, which costs a third of reading pixels with dropout and
errs less. The settings were chosen by training on the first 50,000 training images and scoring the rest.
"""

import functools
from collections.abc import Callable
from pathlib import Path

import keras
from sklearn.decomposition import PCA

from benchmarks.figure import Figure
from benchmarks.toolbox import digits
from kerasml.layers import MaxoutDense

TARGET = 1.2
COMPONENTS = 70


def error(hidden: Callable[[int], keras.Layer], train: digits.Examples, held_out: digits.Examples) -> float:
    """The error of an MLP with two hidden layers made by `hidden`."""
    pca = PCA(COMPONENTS, random_state=0).fit(train[0].reshape(-1, 784))
    train, held_out = ((pca.transform(x.reshape(-1, 784)), y) for x, y in (train, held_out))
    keras.utils.set_random_seed(0)
    noise, logits = keras.layers.GaussianNoise(0.4), keras.layers.Dense(10)
    model = keras.Sequential([keras.Input((COMPONENTS,)), noise, hidden(256), hidden(256), logits])
    optimizer = functools.partial(keras.optimizers.SGD, momentum=0.9, nesterov=True, weight_decay=5e-4)
    return digits.error_after_training(
        model, train, held_out, optimizer=optimizer, rate=0.25, epochs=40, batch_size=256
    )


def run(data: Path | None) -> list[Figure]:
    train, test = digits.load("train", data), digits.load("test", data)
    ours = error(functools.partial(MaxoutDense, pieces=2), train, test)
    relu = error(functools.partial(keras.layers.Dense, activation="relu"), train, test)
    name = "Maxout MLP, MNIST test error % (baseline: as many ReLU units)"
    return [Figure(name, ours, relu, f"at most {TARGET}", ours <= TARGET)]
