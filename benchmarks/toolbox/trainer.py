"""Examples a second through `Trainer` and through a plain `fit`, both with default settings."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import keras
from keras import layers

import kerasml
from benchmarks.figure import Figure
from benchmarks.toolbox import digits

BATCH_SIZE, ROUNDS = 64, 5


def mlp() -> list[keras.Layer]:
    return [layers.Flatten(), layers.Dense(256, "relu"), layers.Dense(256, "relu")]


def lecture_cnn() -> list[keras.Layer]:
    stack = [layers.Reshape((28, 28, 1))]
    for filters in (25, 50):
        stack += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D()]
    return [*stack, layers.Flatten(), layers.Dense(100, "relu")]


def separable_cnn() -> list[keras.Layer]:
    stack = [layers.Reshape((28, 28, 1)), layers.Conv2D(16, 3, strides=2, activation="relu")]
    for filters in (32, 64):
        stack += [layers.SeparableConv2D(filters, 3, strides=2), layers.BatchNormalization(), layers.ReLU()]
    return [*stack, layers.GlobalAveragePooling2D()]


# The hidden layers, the examples in one timed `fit`, and the speed-up to reach.
MODELS = {
    "MLP 784-256-256-10": (mlp, 60_000, 1.7),
    "lecture CNN": (lecture_cnn, 10_000, 1.0),
    "separable CNN": (separable_cnn, 15_000, 1.0),
}


def seconds(hidden: Callable[[], list[keras.Layer]], examples: digits.Examples) -> list[list[float]]:
    """The times of successive one-epoch fits, Trainer's and Keras's. The first of each includes tracing."""
    ours, stock = (keras.Sequential([keras.Input((28, 28)), *hidden(), layers.Dense(10)]) for _ in range(2))
    models = [kerasml.Trainer(ours), stock]
    for model in models:
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    times: list[list[float]] = [[], []]
    # In turns, so that a busy moment slows both.
    for _ in range(1 + ROUNDS):
        for model, own in zip(models, times, strict=True):
            start = time.perf_counter()
            model.fit(*examples, batch_size=BATCH_SIZE, verbose=0)
            own.append(time.perf_counter() - start)
    return times


def run(data: Path | None) -> list[Figure]:
    images, labels = digits.load("train", data)
    figures = []
    for name, (hidden, count, target) in MODELS.items():
        times = seconds(hidden, (images[:count], labels[:count]))
        print(f"{name}: the first fit took {times[0][0]:.2f} s, and Keras's {times[1][0]:.2f} s")
        ours, stock = (count / statistics.median(own[1:]) for own in times)
        title = f"Trainer, {name}, examples a second (baseline: default fit)"
        figures.append(Figure(title, ours, stock, f"at least {target}x", ours >= target * stock))
    return figures
