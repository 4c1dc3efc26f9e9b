"""`kerasml demo`: the whole path, on the 1,797 handwritten digits that scikit-learn ships."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import edge
import kerasml
from edge.files import staged
from edge.progress import Progress
from edge.units import parse_time

# One of the 400 validation digits is a quarter of a point, so a limit of 1 could seldom be proved.
MAX_DROP = 2


def digits() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    data = load_digits()
    x, y = (data.images[..., None] / 16).astype("float32"), data.target
    x, x_test, y, y_test = train_test_split(x, y, test_size=300, stratify=y, random_state=0)
    x, x_val, y, y_val = train_test_split(x, y, test_size=400, stratify=y, random_state=0)
    return {"train": (x, y), "validation": (x_val, y_val), "test": (x_test, y_test)}


def train(x: np.ndarray, y: np.ndarray) -> keras.Model:
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1), name="image"),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.Conv2D(64, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dropout(0.3),
            layers.Dense(10, activation="softmax", name="digit"),
        ],
        name="digits",
    )
    trainer = kerasml.Trainer(model)
    trainer.compile("adam", "sparse_categorical_crossentropy")
    trainer.fit(x, y, epochs=20, verbose=0)
    return model


def run(folder: Path, time_budget: str) -> tuple[dict[str, Any], list[Path]]:
    """Return the report, and the files written: the result, and the inputs to try other commands on."""
    parse_time(time_budget, "time_budget")
    data = digits()
    with Progress().step(f"Training a convolutional network on {len(data['train'][0]):,} handwritten digits"):
        model = train(*data["train"])
    result = edge.compress(
        model,
        data["train"],
        validation_data=data["validation"],
        test_data=data["test"],
        max_drop=MAX_DROP,
        time_budget=time_budget,
    )
    with staged(folder) as scratch:
        model.save(scratch / "original.keras")
        for split, (x, y) in data.items():
            np.savez(scratch / f"{split}.npz", x=x, y=y)
        inputs = sorted(folder / file.name for file in scratch.iterdir())
    return result.report, [*result.save(folder), *inputs]
