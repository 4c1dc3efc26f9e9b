"""Catching data that is scaled differently from the data that the model was trained on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from edge.load.data import Batch, Data
from edge.measure.scores import Score, score
from edge.measure.tasks import Task
from edge.signature import Predictor

if TYPE_CHECKING:
    from edge.graph import Graph

SAMPLE, _TRIAL_SAMPLE = 512, 200
OVERRIDE = "If the data is right as it is, pass --no-check-data."
# Training runs rarely leave statistics this far off, while the commonest mistake is a factor of 255.
_SPREAD_LIMIT = 30
_RARE_CASES = 10


def wrong_scaling(
    data: Data, sample: Batch, predict: Predictor, tasks: Sequence[Task], graph: "Graph | None" = None
) -> str | None:
    """Give the evidence, if there is strong evidence, that the inputs are in the wrong units."""
    return _better_scaling(data, sample[:_TRIAL_SAMPLE], predict, tasks) or (
        _far_from_statistics(data, sample, graph) if graph else None
    )


def near_chance(data: Data, sample: Batch, tasks: Sequence[Task]) -> str | None:
    """Say so if the model is hardly better than guessing, on every output that has labels."""
    scores = [result for result in score(None, [sample], tasks) if result.task.labelled]
    scores = [result for result in scores if _has_variety(result)]
    skills = [skill for result in scores if (skill := _skill(result)) is not None]
    if not skills or max(skills) > 0.1:
        return None
    return (
        f"On {data.name}, the model does no better than chance ({_describe(scores[0])}). Check that the "
        f"labels are numbered, and the inputs ({_range(sample)}) scaled, as in training: "
        "see --scale and --offset."
    )


def saturated(data: Data, sample: Batch, tasks: Sequence[Task]) -> str | None:
    """Weaker evidence, which needs no labels: large inputs, and a classifier that is never in doubt."""
    for task, outputs in zip(tasks, sample.teacher, strict=True):
        if task.port.activation and max(np.abs(x).max() for x in sample.x) > 20:
            certain = np.mean(np.minimum(outputs, 1 - outputs) < 1e-30)
            if certain > 0.8 and all(x.dtype.kind == "f" for x in sample.x):
                return (
                    f"The model's probabilities are all but 0 or 1 on {data.name} ({_range(sample)}). "
                    "If it was trained on smaller values, scale these too, as with --scale 1/255."
                )
    return None


def _has_variety(result: Score) -> bool:
    """A good model of a rare class can miss the few cases that a sample holds."""
    if result.task.kind == "values":
        return True
    cases = result.cases.reshape(-1, 2).sum(0) if result.task.kind == "binary" else result.cases
    return bool(cases.sum() - cases.max() >= _RARE_CASES)


def _skill(result: Score) -> float | None:
    """0 for guessing and 1 for perfection. None when the sample has too little variety to tell."""
    if result.task.kind == "values":
        return result.measure("agreement") / 100 if result.examples > 1 else None
    classes = int(np.count_nonzero(result.cases))
    chance = 0.5 if result.task.kind == "binary" else 1 / max(classes, 1)
    return (result.measure("balanced_accuracy") / 100 - chance) / (1 - chance) if classes > 1 else None


def _describe(result: Score) -> str:
    unit = "" if result.task.kind == "values" else "%"
    return f"{result.task.metric.replace('_', ' ')} {result.value:.3g}{unit}"


def _range(sample: Batch) -> str:
    return f"{min(x.min() for x in sample.x):.4g} to {max(x.max() for x in sample.x):.4g}"


def _alternatives(values: np.ndarray) -> list[tuple[float, float]]:
    """The usual scalings of data with this range."""
    low, high, spread = float(values.min()), float(values.max()), float(values.std()) or 1.0
    usual = []
    if low >= 0 and high <= 1.001:
        usual = [(255.0, 0.0), (2.0, -1.0)]
    elif low >= 0 and high <= 255:
        usual = [(1 / 255, 0.0), (1 / 127.5, -1.0)]
    elif max(-low, high) <= 1.001:
        usual = [(0.5, 0.5), (127.5, 127.5), (32768.0, 0.0)]
    elif max(-low, high) > 255:
        usual = [(1 / 32768, 0.0), (1 / 255, 0.0)]
    extent = high - low or 1.0
    fitted = [(1 / extent, -low / extent), (1 / spread, -float(values.mean()) / spread)]
    return [pair for pair in dict.fromkeys(usual + fitted) if not np.allclose(pair, (1, 0), atol=0.05)]


def _loss(task: Task, outputs: np.ndarray, targets: np.ndarray) -> float:
    """Unlike accuracy, this exposes a ReLU network that large inputs only make overconfident."""
    outputs = outputs.astype(np.float64)
    if task.kind == "values":
        return float(np.mean((outputs - targets) ** 2))
    if task.kind == "binary":
        yes = outputs if task.port.activation else 0.5 + 0.5 * np.tanh(outputs / 2)
        right = np.where(targets, yes, 1 - yes)
    else:
        odds = outputs if task.port.activation else np.exp(outputs - outputs.max(-1, keepdims=True))
        right = np.take_along_axis(odds, targets[..., None], -1) / odds.sum(-1, keepdims=True).clip(1e-30)
    # A quantized probability of 0 means only that it is below one step.
    return float(-np.log(right.clip(task.port.scale or 1e-30)).mean())


def _better_scaling(data: Data, sample: Batch, predict: Predictor, tasks: Sequence[Task]) -> str | None:
    index = next((index for index, task in enumerate(tasks) if task.labelled), None)
    real = [x for x in sample.x if x.dtype.kind == "f"]
    if index is None or len(real) != 1 or len(sample) < 20:
        return None
    task, targets = tasks[index], tasks[index].targets(sample.y[index])
    given = score(None, [sample], tasks)[index]
    best, message = _loss(task, sample.teacher[index], targets) / 2, None
    for scale, offset in _alternatives(real[0]):
        x = [x * np.float32(scale) + np.float32(offset) if x is real[0] else x for x in sample.x]
        trial = replace(sample, teacher=predict(x))
        loss, result = _loss(task, trial.teacher[index], targets), score(None, [trial], tasks)[index]
        gain = (_skill(result) or 0) - (_skill(given) or 0)
        # Larger inputs lower the loss of any accurate classifier, so without a gain only smaller ones count.
        overconfident = task.kind != "values" and scale < 0.1 and gain > -0.01 and best > 0.05
        if loss < best and (_skill(result) or 0) > 0.3 and (gain > 0.05 or overconfident):
            options = f"--scale {data.scale * scale:.6g}"
            if total := data.offset * scale + offset:
                options += f" --offset {total:.6g}"
            best = 0.8 * loss  # The usual scalings come first, and win a near tie.
            message = (
                f"The inputs in {data.name} ({_range(sample)}) are not scaled as in training. "
                f"The model scores {_describe(given)} on them; rescaled, it scores {_describe(result)} "
                f"with under half the loss. Scale them as in training, probably with {options}."
            )
    return message


def _far_from_statistics(data: Data, sample: Batch, graph: "Graph") -> str | None:
    """Compare what reaches the first normalization layer with the mean and variance that it stored."""
    import keras

    from edge.graph import build_model
    from edge.graph.ports import call_flat

    kinds = (keras.layers.Normalization, keras.layers.BatchNormalization)
    node = next((node for node in graph.nodes if node.operator.kind in kinds), None)
    if node is None or node.config.get("invert"):
        return None
    stored = {name.removeprefix("moving_"): value for name, value in (node.config | node.weights).items()}
    mean, variance = np.ravel(stored["mean"]), np.ravel(stored["variance"])
    if not mean.any() and (variance == 1).all():  # Never trained.
        return None
    stem = build_model(graph.with_outputs(node.inputs[:1]), to_train=False)
    values = np.asarray(call_flat(stem, sample[: data.signature.batch_size].x)[0], np.float64)
    axes = sorted(axis % values.ndim for axis in np.ravel(node.config["axis"] or []).astype(int))
    values = np.moveaxis(values, axes, range(-len(axes), 0))
    values = values.reshape(-1, int(np.prod(values.shape[values.ndim - len(axes) :])))
    if len(values) < 16 or not (variance > 0).any():
        return None
    usable = np.broadcast_to(variance > 0, values.shape[1:])
    distance = np.sqrt(np.median((((values - mean) ** 2).mean(0) / variance.clip(1e-30))[usable]))
    spread = np.sqrt(values.var(0).mean() / variance.mean())
    if distance < _SPREAD_LIMIT and spread > 1 / _SPREAD_LIMIT:
        return None
    how = f"{distance:.0f} times further from the mean"
    if distance < _SPREAD_LIMIT:
        how = f"spread {1 / max(spread, 1e-9):.0f} times less"
    return (
        f"The inputs in {data.name} ({_range(sample)}) are not scaled as in training: at the layer "
        f"{node.operator.name!r} they are {how} than the statistics that it stored. "
        "Scale them as in training, with --scale and --offset."
    )
