"""Opening a Keras model file without running any code from it."""

import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np

import kerasml  # noqa: F401  (registers our layers, so that files that hold them open)
from edge.errors import InputError, summarize
from edge.files import PathLike, check_readable
from edge.quiet import all_logs_off

SUFFIXES = (".keras", ".h5", ".hdf5")


def load_model(path: PathLike) -> keras.Model:
    """Open a `.keras` file, or an `.h5` file that Keras 3 reads. The model is not compiled.

    Raises:
        InputError: The file is missing or damaged, or holds code or classes that are not known.
    """
    path = Path(path).absolute()  # Keras would download a name that looks like an address.
    check_readable(path, "model")
    if path.is_dir() or path.suffix not in SUFFIXES:
        raise InputError(
            f"{path} is not a {', '.join(SUFFIXES)} file. Save the model with model.save('model.keras')."
        )
    _check_whole(path)
    try:
        with all_logs_off():
            return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        raise InputError(f"Cannot open {path}: {_explain(error)}") from error


def as_model(model: keras.Model | PathLike) -> keras.Model:
    """Accept a model or the path of one, and refuse weights that are not numbers."""
    loaded = load_model(model) if isinstance(model, str | Path) else model
    for weight in loaded.weights if isinstance(loaded, keras.Model) else []:
        if "float" in weight.dtype and not np.isfinite(np.asarray(weight, "float32")).all():
            raise InputError(
                f"The weight {weight.path!r} holds NaN or infinity: training diverged. "
                "Use an earlier checkpoint."
            )
    return loaded


def _check_whole(path: Path) -> None:
    try:
        if path.suffix == ".keras":
            with zipfile.ZipFile(path) as archive:
                has_model, whole = "config.json" in archive.namelist(), archive.testzip() is None
        else:
            with h5py.File(path) as file:
                has_model, whole = "model_config" in file.attrs, True
    except Exception:
        has_model = whole = False
    if not whole and path.suffix == ".keras" and h5py.is_hdf5(path):
        raise InputError(f"{path} is an HDF5 file, which Keras 2 wrote under any name. Rename it to .h5.")
    if not whole:
        raise InputError(f"{path} is cut short, damaged or not a Keras model. Save or copy it again.")
    if not has_model:
        raise InputError(f"{path} holds no architecture. Save it with model.save, not save_weights.")


def _explain(error: Exception) -> str:
    cause = summarize(error)
    if "lambda" in cause.lower() and "arbitrary code" in summarize(error, limit=1000):
        return (
            "it has a Lambda layer with Python code in it, and opening it would run that code. Replace the "
            "Lambda with Keras layers or keras.ops, or load it yourself and pass the model to edge in Python."
        )
    if "Could not locate" in cause or "Unknown layer" in cause:
        return (
            f"{cause.split('. ')[0]}. It is not part of Keras 3 or kerasml. In Python, load the model with "
            "its custom_objects and pass it to edge."
        )
    return f"Keras 3 cannot read it ({cause}). Save it again with a current Keras."
