"""`edge.compress`."""

import time
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from edge.errors import check_choice, check_number, summarize
from edge.export.tflite import check_quantization, export
from edge.export.verify import precision_of
from edge.files import PathLike
from edge.graph import build_model, read_model
from edge.graph.ports import predictor, static_signature
from edge.interrupts import uninterrupted
from edge.load.data import Data
from edge.load.model import as_model
from edge.measure import METRICS
from edge.passes.lower import lower
from edge.passes.strides import split_strides
from edge.progress import Progress
from edge.search.budget import Budget
from edge.search.descent import Descent
from edge.search.judge import Judge
from edge.search.result import Result
from edge.search.splits import prepare
from edge.search.summary import report_of
from edge.search.trials import Trials, announce
from edge.targets import target_named

# For the last timings, and for drawing and writing the report.
_CLOSING_SECONDS = 5.0


def compress(
    model: keras.Model | PathLike,
    data: Any,
    *,
    validation_data: Any = None,
    test_data: Any = None,
    target: str = "phone",
    quantize: str = "int8",
    metric: str | None = None,
    max_drop: float = 1.0,
    max_flash: str | int | None = None,
    max_ram: str | int | None = None,
    max_latency: str | float | None = None,
    time_budget: str | float = "5m",
    input_shape: Sequence | None = None,
    scale: float = 1.0,
    offset: float = 0.0,
    check_data: bool = True,
    seed: int = 0,
    verbose: bool = True,
    started: float | None = None,
) -> Result:
    """Prune, distil and quantize a model, and return the cheapest file that stays within `max_drop`.

    A keyboard interrupt ends the search and returns the best result so far. Check `result.met`: when no
    file meets the budget, the result is the nearest one.

    Args:
        model: A Functional or Sequential model, or the path of one. It is not changed.
        data: Training data, with or without labels.
        validation_data: Decides between candidates, and is never trained on. Default: a part of `data`.
        test_data: Only reported.
        target: "phone", "host", "cortex-m4", "cortex-m55" or "micro".
        quantize: "int8", "dynamic", "float16" or "none".
        metric: "balanced_accuracy" (the default for a classifier), "accuracy", "rmse" (the default for a
            regression), "mae" or "agreement" (the default without labels).
        max_drop: In points, or for an error in percent. It must hold with one standard error to spare.
        max_flash: The file's size, in bytes or like "64KB". With any limit, the result is the most accurate
            model that fits.
        max_ram: The peak size of the activations.
        max_latency: In seconds or like "5ms". It needs `target="host"`.
        time_budget: In seconds or like "5m".
        input_shape: Fixes free dimensions: a shape without the batch axis, or one for each input.
        scale: The model is given `data * scale + offset`.
        offset: See `scale`.
        check_data: Whether to refuse data that is not scaled as in training.
        seed: Seeds the splitting, sampling and shuffling.
        verbose: Whether to show progress on standard error.
        started: The `time.monotonic()` from which the budget counts. Default: now.

    Raises:
        InputError: The model, the data or a setting cannot be used.
    """
    started = time.monotonic() if started is None else started
    device, progress = target_named(target), Progress(verbose)
    check_quantization(quantize, device)
    check_number("seed", seed, 0, whole=True)
    if metric is not None:
        check_choice("metric", metric, METRICS)
    budget = Budget.parse(device, max_drop, time_budget, max_flash, max_ram, max_latency)
    model = as_model(model)
    graph = read_model(model, input_shape)
    signature, lowered, rng = static_signature(graph), lower(graph), np.random.default_rng(seed)

    given = {
        "training": (data, "train"),
        "validation": (validation_data, "validation"),
        "test": (test_data, "test"),
    }
    sources = {
        role: Data(source, signature, scale, offset, f"{role} data", split)
        for role, (source, split) in given.items()
        if source is not None or role == "training"
    }
    teacher = predictor(model, signature)
    splits = prepare(
        sources, graph, teacher, rng, progress, metric=metric, check_data=check_data, seconds=budget.seconds
    )

    judge, original = Judge(splits, budget, device, quantize), None
    with progress.step("Converting the original"):
        plain = judge.measure(lowered, precision=precision_of(graph, quantize))
    interrupted = False
    try:
        announce(judge, plain, progress)
        # The float file is only there to compare with, so a slow conversion goes without.
        if quantize == "none" or judge.seconds < 0.1 * budget.seconds:
            original = plain.artifact if quantize == "none" else export(lowered, "none", device)
        testing = 2.5 * len(splits.test or ()) * plain.usage["latency"]
        closing = _CLOSING_SECONDS + 0.01 * budget.seconds + testing + 20 * plain.usage["latency"]
        Descent(Trials(judge, started + budget.seconds - closing, rng, progress)).run()
    except KeyboardInterrupt:
        interrupted = True
    except Exception as error:  # Such as a layer with no gradient. What is verified so far still stands.
        splits.notes.append(f"The search ended early: {summarize(error)}")

    with uninterrupted(), progress.step("Interrupted: measuring" if interrupted else "Measuring the result"):
        chosen = judge.best()
        report = report_of(judge, chosen, original)
        result = build_model(split_strides(chosen.graph), to_train=False, keep_names=True)
    report |= {"scale": scale, "offset": offset, "seed": seed, "interrupted": interrupted}
    return Result(result, chosen.artifact, report | {"seconds": time.monotonic() - started})
