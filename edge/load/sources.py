"""Each kind of data source, as a stream of flat lists of arrays: the inputs, then the labels."""

import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge.errors import InputError, summarize
from edge.extras import require
from edge.files import check_readable
from edge.load import npz
from edge.signature import Port, Signature

# One entry for each input and then for each output; an output without labels has None.
Fields = list[Any]


def read(source: Any, signature: Signature, split: str, rng: np.random.Generator | None) -> Iterator[Fields]:
    """Yield batches. With `rng`, sources that allow it are read in random order, so any prefix is fair."""
    if isinstance(source, str) and source.startswith("tfds:"):
        return _tf_data(_tfds(source, split), signature)
    if isinstance(source, str | Path):
        return _npz(Path(source), signature)
    # Whoever holds one of these has imported its library.
    if "tensorflow" in sys.modules and isinstance(source, sys.modules["tensorflow"].data.Dataset):
        return _tf_data(source, signature)
    if "keras" in sys.modules and isinstance(source, sys.modules["keras"].utils.PyDataset):
        return _py_dataset(source, signature, rng)
    if not isinstance(source, tuple | list | Mapping) and not hasattr(source, "__array__"):
        raise InputError(
            "Expected arrays, (x, y), a tf.data.Dataset, a keras.utils.PyDataset, an .npz file or "
            f"'tfds:NAME'; received a {type(source).__name__}."
        )
    return _arrays(source, signature, rng)


def unpack(element: Any, signature: Signature) -> Fields:
    """Lay out `x`, `(x, y)`, `(x, y, sample_weight)` or a dict in the model's order. Weights are dropped."""
    inputs, outputs = signature.inputs, signature.outputs
    x: Any
    y: Any
    if isinstance(element, Mapping):
        x, y = element, element
    elif not isinstance(element, tuple | list) or _is_inputs_alone(element, len(inputs)):
        x, y = element, None
    else:
        x, y = (*element, None)[:2]
    fields = _match(x, inputs, "x")
    if missing := [port.name for port, field in zip(inputs, fields, strict=True) if field is None]:
        wanted = "x" if len(inputs) == 1 else ", ".join(missing)
        found = ", ".join(map(str, x)) if isinstance(x, Mapping) else "None"
        raise InputError(f"There is no array named {wanted}; found: {found or 'none'}. Rename the inputs.")
    labels = _match(y, outputs, "y")
    if isinstance(y, Mapping) and y is not element and all(label is None for label in labels):
        raise InputError(f"Expected labels named {_names(outputs)}; received {', '.join(map(str, y))}.")
    return fields + labels


def _is_inputs_alone(element: Sequence, inputs: int) -> bool:
    if not element or (inputs == 1 and isinstance(element, list) and not hasattr(element[0], "shape")):
        return True
    return not isinstance(element[0], tuple | list | Mapping) if inputs > 1 else len(element) > 3


def _names(ports: Sequence[Port]) -> str:
    return ", ".join(port.name for port in ports)


def _match(given: Any, ports: Sequence[Port], default: str) -> Fields:
    if given is None:
        return [None] * len(ports)
    if isinstance(given, Mapping):
        keys = {str(key).casefold(): key for key in given} | {key: key for key in given}
        if len(ports) > 1 and default in keys and default not in [port.name for port in ports]:
            raise InputError(
                f"The model needs an array for each of {_names(ports)}; one {default} will not do."
            )
        # A lone output may well be called x, or a lone input y.
        lone = [default] if len(ports) == 1 else []
        names = [
            [*lone, *{port.name, port.name.casefold()} - ({"x", "y"} if lone else set())] for port in ports
        ]
        return [next((given[keys[name]] for name in options if name in keys), None) for options in names]
    is_list = isinstance(given, tuple | list)
    if len(ports) == 1:
        return [given[0] if is_list and len(given) == 1 and hasattr(given[0], "shape") else given]
    if not is_list or len(given) != len(ports):
        raise InputError(
            f"Expected {default} to be a list or dict with an array for each of {_names(ports)}."
        )
    return list(given)


def check_lengths(shapes: Sequence[tuple[int, ...]]) -> int:
    lengths = {shape[0] if shape else None for shape in shapes}
    if len(lengths) > 1 or None in lengths:
        listed = ", ".join(map(str, shapes))
        raise InputError(f"The arrays must have one row for each example, but their shapes are {listed}.")
    return shapes[0][0]


def as_array(field: Any) -> np.ndarray:
    if any(hasattr(field, name) for name in ("toarray", "dense_shape")):
        raise InputError("The arrays are sparse. Make them dense, as with .toarray() or tf.sparse.to_dense.")
    try:
        return np.asarray(field)
    except (TypeError, ValueError) as error:
        raise InputError("The examples differ in shape. Pad or resize them to one shape.") from error


def _arrays(source: Any, signature: Signature, rng: np.random.Generator | None) -> Iterator[Fields]:
    fields = [None if field is None else as_array(field) for field in unpack(source, signature)]
    length = check_lengths([field.shape for field in fields if field is not None])
    starts = np.arange(0, length, signature.batch_size)
    for start in starts if rng is None else rng.permutation(starts):
        yield [None if field is None else field[start : start + signature.batch_size] for field in fields]


def _npz(path: Path, signature: Signature) -> Iterator[Fields]:
    check_readable(path, "file")
    if path.suffix.lower() != ".npz":
        raise InputError("Expected an .npz file or tfds:NAME. Save arrays with np.savez(path, x=x, y=y).")
    try:
        with zipfile.ZipFile(path) as archive:
            fields = unpack(npz.members(archive), signature)
            present = [field for field in fields if field is not None]
            check_lengths([field.shape for field in present])
            for chunks in zip(*(field.chunks(signature.batch_size) for field in present), strict=True):
                supply = iter(chunks)
                yield [None if field is None else next(supply) for field in fields]
    except InputError:
        raise
    except Exception as error:  # Damage can surface as nearly anything, from zip, zlib or NumPy's header.
        raise InputError("The file is cut short, damaged or not an .npz. Save or copy it again.") from error


def _py_dataset(dataset: Any, signature: Signature, rng: np.random.Generator | None) -> Iterator[Fields]:
    if dataset.num_batches is None:
        raise InputError("The PyDataset has no end. Give it a __len__.")
    for index in range(dataset.num_batches) if rng is None else rng.permutation(dataset.num_batches):
        yield unpack(dataset[int(index)], signature)


def _tf_data(dataset: Any, signature: Signature) -> Iterator[Fields]:
    import tensorflow as tf

    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset has no end. Leave out .repeat(), or end it with .take(n).")
    try:
        shape = unpack(dataset.element_spec, signature)[0].shape
        if shape.rank is None:
            shape = next((unpack(element, signature)[0].shape for element in dataset), shape)
        if shape.rank is not None and _is_one_example(tuple(shape), signature.inputs[0].shape):
            dataset = dataset.batch(signature.batch_size)
        for element in dataset:
            yield unpack(element, signature)
    except tf.errors.OpError as error:
        raise InputError(f"The dataset failed while it was read: {summarize(error)}") from error


def _is_one_example(shape: tuple[int | None, ...], wanted: tuple[int, ...]) -> bool:
    """Tell an example from a batch, though either may lack a last axis of length 1."""
    if len(shape) == len(wanted) and wanted[-1:] == (1,):
        return shape[-1] == 1 and shape[0] in (wanted[0], None)
    return len(shape) <= len(wanted)


def _tfds(source: str, default_split: str) -> Any:
    tfds = require("tensorflow_datasets", extra="data")
    name, _, split = source.removeprefix("tfds:").partition(":")
    version, _, rest = split.partition(":")
    if version[:1].isdigit():  # TFDS names a version as NAME:1.0.0.
        name, split = f"{name}:{version}", rest
    try:
        dataset, info = tfds.load(name, split=split or default_split, with_info=True)
    except Exception as error:
        raise InputError(
            f"tensorflow-datasets cannot load it ({summarize(error, 160)}). "
            "Check the name and the split, as in tfds:mnist:train."
        ) from error
    if keys := info.supervised_keys or _obvious_keys(info.features, tfds.features):
        from tensorflow import nest

        return dataset.map(lambda features: nest.map_structure(features.__getitem__, keys))
    return dataset


def _obvious_keys(features: Any, kinds: Any) -> tuple[str, str] | None:
    """The input and the label of a dataset that names none, if it has just one of each."""
    labels = [name for name, feature in features.items() if isinstance(feature, kinds.ClassLabel)]
    others = [name for name in features.keys() - labels if not isinstance(features[name], kinds.Text)]
    return (others[0], labels[0]) if len(others) == len(labels) == 1 else None
