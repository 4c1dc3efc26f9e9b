"""Timing files on this machine."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edge.errors import InputError, check_number, summarize
from edge.files import PathLike
from edge.measure.artifact import Artifact, as_artifact

ROUNDS = 20


def bench(*models: Artifact | PathLike, threads: int = 1, seconds: float = 2.0) -> list[dict[str, Any]]:
    """Time `.tflite` files on this machine, for about `seconds` each.

    The files take turns in short rounds, so that a busy moment slows all of them alike.

    Returns:
        For each file: its `bytes`, its latency in seconds (`median`, `p90`, `p99`, `fastest`), the number of
        `runs`, and `speedup`, the median over the rounds of the first file's latency divided by its own.
    """
    check_number("threads", threads, 1, 1025, whole=True)
    check_number("seconds", seconds, 0)
    artifacts = [as_artifact(model) for model in models]
    calls = [_prepare(artifact, threads) for artifact in artifacts]
    # The first calls fill caches and wake the clock, so a round is thrown away.
    slowest = max((np.median(_time(call, seconds / 10)) for call in calls), default=0)
    count = int(np.clip(seconds / max(slowest, 1e-9), 3, ROUNDS))
    rounds = [[_time(call, seconds / count) for call in calls] for _ in range(count)]
    medians = np.array([[np.median(times) for times in turn] for turn in rounds])
    rows = []
    for column, artifact in enumerate(artifacts):
        times = np.concatenate([turn[column] for turn in rounds])
        spread = np.percentile(times, [50, 90, 99, 0]).tolist()
        rows.append(
            {"file": artifact.name, "bytes": len(artifact.content), "threads": threads, "runs": len(times)}
            | dict(zip(("median", "p90", "p99", "fastest"), spread, strict=True))
            | {"speedup": float(np.median(medians[:, 0] / medians[:, column]))}
        )
    return rows


def _prepare(artifact: Artifact, threads: int) -> Callable[[], None]:
    interpreter, rng = artifact.interpreter(threads), np.random.default_rng(0)
    for port, details in zip(artifact.signature.inputs, interpreter.get_input_details(), strict=True):
        # Whole numbers may be indices, and only 0 is sure to be a valid one.
        values = rng.random(details["shape"], "float32") * (port.real_dtype.kind == "f")
        interpreter.set_tensor(details["index"], port.quantize(np.asarray(values)))
    try:
        interpreter.invoke()
    except RuntimeError as error:
        raise InputError(f"LiteRT cannot run {artifact.name}: {summarize(error)}") from error
    return interpreter.invoke


def _time(call: Callable[[], None], seconds: float) -> Sequence[float]:
    stamps = [time.perf_counter()]
    while len(stamps) == 1 or stamps[-1] - stamps[0] < seconds:
        call()
        stamps.append(time.perf_counter())
    return np.diff(stamps).tolist()
