"""MNIST, and the one training recipe that both sides of a comparison get."""

import math
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from benchmarks import datasets
from kerasml.optimizers import WarmUp

Examples = tuple[np.ndarray, np.ndarray]


def load(split: str, folder: Path | None) -> Examples:
    """Images (n, 28, 28) from 0 to 1, and their labels."""
    images, labels = datasets.load("mnist", split, folder)
    return images.reshape(-1, 28, 28).astype("float32") / 255, labels


def error_after_training(
    model: keras.Model,
    train: Examples,
    held_out: Examples,
    *,
    optimizer: Callable[[WarmUp], keras.Optimizer],
    rate: float,
    epochs: int,
    batch_size: int,
) -> float:
    """Train a model of logits with warm-up, cosine decay and label smoothing. Return its error in percent."""
    inputs, labels = train
    steps = math.ceil(len(inputs) / batch_size)
    schedule = WarmUp(keras.optimizers.schedules.CosineDecay(rate, steps * (epochs - 1)), steps)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    model.compile(optimizer(schedule), loss, steps_per_execution=50)
    model.fit(inputs, np.eye(10, dtype="float32")[labels], batch_size, epochs, verbose=2)
    inputs, labels = held_out
    return 100 * float(np.mean(model.predict(inputs, batch_size=500, verbose=0).argmax(axis=1) != labels))
