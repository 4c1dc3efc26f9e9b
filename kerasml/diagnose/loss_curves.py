"""Telling model bias, failed optimization, overfitting and data mismatch apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from kerasml import arguments
from kerasml.diagnose.diagnosis import Diagnosis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REMEDIES = {
    "failed optimization": (
        "Find a learning rate with `callbacks.LearningRateFinder`, and try Adam with warm-up.",
        "Look for vanishing gradients and dead units with `callbacks.GradientMonitor`.",
        "Use ReLU, PReLU or Maxout units, normalization or skip connections. A larger model will not help.",
    ),
    "unfinished training": ("Train for more epochs, or at a higher learning rate, and diagnose again.",),
    "model bias": (
        "Make the model wider or deeper, or give it more informative features.",
        "Reduce dropout and weight decay. More examples will not help.",
        "If a larger model does no better, the labels may be too noisy for this target.",
    ),
    "underfitting": (
        "Train a shallower model, and pass its history as `shallower`: if it does better, optimization has "
        "failed, and if not, the model is too limited.",
    ),
    "overfitting": (
        "Get more examples, or augment those you have.",
        "Constrain the model: dropout, weight decay, fewer or shared weights.",
        "Stop at the best epoch with `callbacks.EarlyStopping`.",
    ),
    "data mismatch": (
        "Check that deployment data is scaled and encoded as the training data is.",
        "Train and validate on data from the deployment. More of the present data will not help.",
    ),
    "good fit": (),
    "undetermined": (
        "Pass `target_loss`, the loss that would be good enough, and train with validation data.",
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class LossCurves(Diagnosis):
    """`causes` holds every cause found, in the order in which to treat them. The verdict is the first."""

    causes: tuple[str, ...]
    curves: dict[str, np.ndarray]
    levels: dict[str, float]

    def _draw(self, figure: "Figure") -> None:
        axes = figure.subplots()
        epochs = len(self.curves["training"])
        for name, curve in self.curves.items():
            # With `validation_freq`, validation has fewer points over the same epochs.
            spacing = max(1, epochs // len(curve)) if name == "validation" else 1
            axes.plot(spacing * np.arange(1, len(curve) + 1), curve, marker=".", label=name)
        for index, (name, level) in enumerate(self.levels.items(), start=len(self.curves)):
            axes.axhline(level, color=f"C{index}", linestyle="--", label=name)
        values = np.concatenate([*self.curves.values(), list(self.levels.values())])
        values = values[np.isfinite(values)]
        wide = len(values) and values.max() > 30 * values.min() > 0
        axes.set(xlabel="epoch", ylabel="loss", yscale="log" if wide else "linear")
        axes.locator_params("x", integer=True)
        axes.legend()


def losses(
    history: keras.callbacks.History | Mapping[str, Any],
    *,
    target_loss: float | None = None,
    shallower: keras.callbacks.History | Mapping[str, Any] | float | None = None,
    deployment_loss: Any = None,
    tolerance: float = 0.2,
) -> LossCurves:
    """Find why a model is not good enough, from the losses that it ended with.

    A high training loss comes first. A deeper model can do all that a shallower one can, so if it does
    worse, optimization has failed (He et al., "Deep Residual Learning for Image Recognition", 2016);
    otherwise the model is too limited. Then come a validation loss above the training loss (overfitting),
    and a deployment loss above the validation loss (data mismatch).

    Args:
        history: What `fit` returned, or a dict with "loss" and perhaps "val_loss".
        target_loss: The loss that is good enough. Without it, no training loss can be called high.
        shallower: The history or last training loss of a shallower model on the same data.
        deployment_loss: The loss on labelled deployment data. Give one for each example, and a gap within
            two standard errors is put down to chance.
        tolerance: Two losses differ if they are further apart than this share of the larger.

    Example:
        >>> losses({"loss": [2.3, 2.3, 2.3]}, shallower=0.4).verdict
        'failed optimization'
    """
    tolerance = arguments.number("tolerance", tolerance, above=0, below=1)
    curves = {"training": _curve("history", history, "loss")}
    if "val_loss" in getattr(history, "history", history):
        curves["validation"] = _curve("history", history, "val_loss")
    levels = {} if target_loss is None else {"target": arguments.number("target_loss", target_loss)}
    if isinstance(shallower, keras.callbacks.History | Mapping):
        curves["shallower model"] = _curve("shallower", shallower, "loss")
    elif shallower is not None:
        levels["shallower model"] = arguments.number("shallower", shallower)
    sample = None
    if deployment_loss is not None:
        sample = np.ravel(np.asarray(deployment_loss, float))
        if not sample.size or not np.isfinite(sample).all():
            raise arguments.invalid("deployment_loss", "one or more finite numbers", deployment_loss)
        if "validation" not in curves:
            raise ValueError('Expected "val_loss" in `history`: without it, mismatch looks like overfitting.')
        levels["deployment"] = float(sample.mean())

    case = _Case(curves, levels, tolerance)
    found = [case.training()]
    if np.isfinite(case.last["training"]):
        found += [case.validation(), *([] if sample is None else [case.deployment(sample)])]
    causes = tuple(cause for cause, _ in found if cause)
    judged = target_loss is not None and "validation" in curves
    verdicts = causes or ("good fit" if judged else "undetermined",)
    evidence = tuple(sentence for _, sentence in found)
    remedies = tuple(remedy for verdict in verdicts for remedy in REMEDIES[verdict])
    return LossCurves(verdicts[0], evidence, remedies, causes, curves, levels)


class _Case:
    """Each check gives a cause or None, and its evidence."""

    def __init__(self, curves: dict[str, np.ndarray], levels: dict[str, float], tolerance: float) -> None:
        self.curves, self.tolerance, self.target = curves, tolerance, levels.get("target")
        self.last = {name: curve[-1] for name, curve in curves.items()} | levels

    def above(self, loss: float, other: float) -> bool:
        """Whether `loss` is clearly the higher. Near zero, any two losses differ by a large factor."""
        floor = 0.01 * abs(self.curves["training"][0]) if self.target is None else 0.0
        gap = loss - other > max(self.tolerance * max(abs(loss), abs(other)), floor)
        return not np.isfinite(loss) or bool(gap and not self.meets_target(loss))

    def meets_target(self, loss: float) -> bool:
        return self.target is not None and loss <= self.target

    def training(self) -> tuple[str | None, str]:
        curve, shallower = self.curves["training"], self.last.get("shallower model")
        ended = f"The training loss ended at {curve[-1]:.3g}"
        if not np.isfinite(curve[-1]):
            return "failed optimization", f"{ended}: it diverged."
        if self.meets_target(curve[-1]):
            return None, f"{ended}, within the target of {self.target:.3g}."
        quarter = max(1, len(curve) // 4)
        recent, earlier = curve[-quarter:], curve[:-quarter]
        # Single epochs are noisy, so the best of the recent ones must have fallen behind.
        if len(earlier) and self.above(recent.min(), earlier.min()):
            return "failed optimization", f"{ended}, though it had been as low as {earlier.min():.3g}."
        if shallower is not None and self.above(curve[-1], shallower):
            return "failed optimization", f"{ended}, where a shallower model reached {shallower:.3g}."
        if self.target is None:
            return None, f"{ended}. With no `target_loss`, that cannot be called high or low."
        missed = f"{ended}, above the target of {self.target:.3g}"
        if not len(earlier):
            return "unfinished training", f"{missed}, after a single epoch."
        closed = earlier[-quarter:].mean() - recent.mean()
        if closed > self.tolerance * (curve[-1] - self.target):
            return (
                "unfinished training",
                f"{missed}, and fell by {closed:.3g} in the last quarter of the run.",
            )
        if shallower is None:
            return "underfitting", f"{missed}, and has levelled off."
        if not np.isfinite(shallower):
            return "underfitting", f"{missed}. The shallower model diverged, so it shows nothing."
        return "model bias", f"{missed}, and has levelled off. A shallower model ended at {shallower:.3g}."

    def validation(self) -> tuple[str | None, str]:
        if (curve := self.curves.get("validation")) is None:
            return None, "There is no validation loss, so overfitting cannot be seen."
        training = self.last["training"]
        sentence = f"The validation loss ended at {curve[-1]:.3g}, against {training:.3g} in training."
        # However small the gap, it is the cause if it alone keeps the model from the target.
        if self.above(curve[-1], training) or (
            self.meets_target(training) and not self.meets_target(curve[-1])
        ):
            if curve.min() < curve[-1]:
                sentence += f" Its lowest was {curve.min():.3g}."
            return "overfitting", sentence
        return None, sentence

    def deployment(self, sample: np.ndarray) -> tuple[str | None, str]:
        loss, validation = self.last["deployment"], self.last["validation"]
        error = sample.std(ddof=1) / np.sqrt(sample.size) if sample.size > 1 else 0.0
        spread = f" (standard error {error:.2g})" if error else ""
        sentence = f"The deployment loss is {loss:.3g}{spread}, against {validation:.3g} in validation."
        differs = self.above(loss, validation) and loss - validation > 2 * error
        return "data mismatch" if differs else None, sentence


def _curve(name: str, history: Any, key: str) -> np.ndarray:
    logs = getattr(history, "history", history)
    if not isinstance(logs, Mapping) or np.ndim(logs.get(key, 0)) != 1 or not len(logs[key]):
        raise arguments.invalid(name, f'a History, or a dict with a "{key}" for each epoch', logs)
    return np.asarray(logs[key], float)
