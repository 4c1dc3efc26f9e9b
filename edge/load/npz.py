"""Reading an `.npz` file a few rows at a time. NumPy's own reader loads each array whole."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from edge.errors import InputError


class Member:
    """One array in an open `.npz` archive."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.archive, self.name = archive, name

    def _header(self, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
        formats = np.lib.format
        old = formats.read_magic(file) == (1, 0)
        shape, by_column, dtype = (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(
            file
        )
        if dtype.hasobject:
            raise InputError(
                f"The array {self.name.removesuffix('.npy')!r} holds pickled objects, which could run code. "
                "Save numbers, with every example in one shape."
            )
        return shape, by_column, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        with self.archive.open(self.name) as file:
            return self._header(file)[0]

    def chunks(self, rows: int) -> Iterator[np.ndarray]:
        with self.archive.open(self.name) as file:
            shape, by_column, dtype = self._header(file)
            if by_column:  # A row is spread over the whole array, as in one that came from pandas.
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(file, copy)
                    copy.flush()
                    for start in range(0, shape[0], rows):
                        yield np.array(
                            np.memmap(copy, dtype, "r", shape=shape, order="F")[start : start + rows]
                        )
                return
            for start in range(0, shape[0], rows):
                part = (min(rows, shape[0] - start), *shape[1:])
                yield np.frombuffer(file.read(math.prod(part) * dtype.itemsize), dtype).reshape(part)


def members(archive: zipfile.ZipFile) -> dict[str, Member]:
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): Member(archive, name) for name in names}
