"""What a model takes and returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

Arrays = list[np.ndarray]
# A model of any kind as a function: one batch for each input in, one batch for each output out.
Predictor = Callable[[Sequence[np.ndarray]], Arrays]


@dataclass(frozen=True)
class Port:
    """One input or output. `shape` leaves out the batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    # For a quantized tensor: real value = (stored value - zero_point) * scale.
    scale: float | None = None
    zero_point: int | None = None
    # For an output: "softmax" or "sigmoid" when it holds probabilities.
    activation: str | None = None

    @property
    def real_dtype(self) -> np.dtype:
        """The type of the values in the Keras model's units."""
        is_real = self.scale is not None or "float" in self.dtype
        return np.dtype("float32" if is_real else self.dtype)

    def quantize(self, values: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return values.astype(self.dtype, copy=False)
        limits = np.iinfo(self.dtype)
        steps = np.rint(values / np.float32(self.scale)) + np.float32(self.zero_point)
        return steps.clip(limits.min, limits.max).astype(self.dtype)

    def dequantize(self, stored: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return stored
        return (stored.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)


@dataclass(frozen=True)
class Signature:
    """A model's inputs and outputs, in Keras's order."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    @property
    def batch_size(self) -> int:
        """Examples to handle at once: enough to hide overheads, few enough for large images to fit."""
        values = sum(math.prod(port.shape) for port in (*self.inputs, *self.outputs))
        return max(1, min(1024, 2**19 // max(values, 1)))

    def describe(self) -> dict[str, Any]:
        """The ports as plain data, for JSON."""
        sides = {"inputs": self.inputs, "outputs": self.outputs}
        return {side: [asdict(port) | {"shape": list(port.shape)} for port in sides[side]] for side in sides}
