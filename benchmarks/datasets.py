"""Benchmark data, from a folder of `.npz` files or from tensorflow-datasets."""

from pathlib import Path

import numpy as np

from edge.extras import require


def load(name: str, split: str, folder: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the unscaled inputs and the labels of `folder/name/split.npz`, or of the TFDS dataset."""
    if folder is None:
        tfds = require("tensorflow_datasets", extra="data")
        return tfds.as_numpy(tfds.load(name, split=split, batch_size=-1, as_supervised=True))
    with np.load(folder / name / f"{split}.npz") as arrays:
        return arrays["x"], arrays["y"]
