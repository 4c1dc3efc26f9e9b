"""Comparing an exported file with the Keras model, by running both."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from edge.graph import Graph
from edge.load.data import Batch
from edge.measure.artifact import Artifact
from edge.measure.tasks import Task
from edge.passes.lower import uses_half_precision
from edge.report.rows import format_check

FLOAT_TOLERANCE = 1e-4
MIN_AGREEMENT = 95.0
MIN_SNR_DB = 20.0
EXAMPLES = 500


@dataclass(frozen=True)
class Check:
    """How one output of the file compares with the model's.

    Attributes:
        error: The largest difference, as a share of the output's range.
        snr_db: The ratio of signal to noise.
        agreement: For a classifier, the percentage of decisions that are the same.
        rule: What was required.
    """

    output: str
    examples: int
    error: float
    snr_db: float
    agreement: float | None
    rule: str
    passed: bool

    def __str__(self) -> str:
        return format_check(asdict(self))


def precision_of(original: Graph, quantize: str) -> str:
    """The rule to verify by. A half-precision model's own rounding exceeds the one for float."""
    return "float16" if quantize == "none" and uses_half_precision(original) else quantize


def verify(
    artifact: Artifact, sample: Batch, tasks: Sequence[Task], quantize: str, tolerance: float | None = None
) -> list[Check]:
    """Check each output against `sample.teacher`. A `tolerance` replaces the default rule."""
    if tolerance is None and quantize == "none":
        tolerance = FLOAT_TOLERANCE
    outputs = zip(tasks, sample.teacher, artifact.run(sample.x), strict=True)
    return [_check(task, expected, actual, tolerance) for task, expected, actual in outputs]


def _check(task: Task, expected: np.ndarray, actual: np.ndarray, tolerance: float | None) -> Check:
    wanted = expected.astype(np.float64)
    actual = actual.reshape(expected.shape)
    noise = np.nan_to_num(actual - wanted, nan=1e30, posinf=1e30, neginf=1e30)
    # An output that hardly varies still has float32's rounding, which is relative to its size.
    extent = np.max([np.ptp(wanted), np.abs(wanted).max() / 100, 1e-30])
    error = float(np.abs(noise).max() / extent)
    ratio = (np.mean(wanted**2) + 1e-60) / (np.mean(noise**2) + 1e-60)
    snr_db = min(10 * math.log10(ratio), 150.0) if noise.any() else 150.0
    agreement = None
    if task.kind != "values":
        same = task.decide(actual) == task.decide(expected)
        # With many labels nearly all answers are no, so an example counts only if all of its labels agree.
        agreement = 100 * float(np.mean(same.all(-1) if task.kind == "binary" and same.ndim > 1 else same))
    if tolerance is not None:
        rule, passed = f"an error of at most {tolerance:g}", error <= tolerance
    else:
        rule = f"{MIN_AGREEMENT:g}% agreement or " * (agreement is not None) + f"{MIN_SNR_DB:g} dB"
        passed = snr_db >= MIN_SNR_DB or (agreement or 0) >= MIN_AGREEMENT
    return Check(task.port.name, len(expected), error, snr_db, agreement, rule, passed)
