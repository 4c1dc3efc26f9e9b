"""The shape of the loss where training stopped, from the Hessian's extreme eigenvalues."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from kerasml import arguments
from kerasml.diagnose.diagnosis import Diagnosis
from kerasml.diagnose.landscape import Landscape
from kerasml.trainer.feed import Feed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ESCAPE = (
    "Add `escape_step` to the trainable weights, and train on.",
    "Momentum and smaller batches help an optimizer to leave such a point by itself.",
)
_REMEDIES = {
    "minimum": (),
    "maximum": _ESCAPE,
    "saddle": _ESCAPE,
    "slope": ("Train on. If the loss stalls or oscillates, lower the learning rate or use Adam.",),
    "flat": ("Look for dead or saturated units with `callbacks.GradientMonitor`, and initialize afresh.",),
}
_SHARPER = 1.25  # The ratio of eigenvalues from which one minimum is called sharper.


@dataclass(frozen=True, eq=False, repr=False)
class Curvature(Diagnosis):
    """The result of `curvature`.

    With a negative eigenvalue, `escape_direction` is its unit eigenvector, pointing downhill, and
    `escape_step` is the multiple of it that gave the lowest loss. Both have one array per trainable weight.
    """

    smallest: float
    largest: float
    gradient_norm: float
    escape_direction: list[np.ndarray] | None
    escape_step: list[np.ndarray] | None
    sections: dict[str, tuple[np.ndarray, np.ndarray]]

    def _draw(self, figure: "Figure") -> None:
        for axes, (name, (distances, losses)) in zip(
            figure.subplots(1, 2), self.sections.items(), strict=True
        ):
            axes.plot(distances, losses)
            axes.plot(0, losses[len(losses) // 2], "o", label="present weights")
            title = f"{name} eigenvalue: {getattr(self, name):.3g}"
            axes.set(title=title, xlabel="distance along its eigenvector", ylabel="loss")
            axes.legend()


@dataclass(frozen=True, eq=False, repr=False)
class Sharpness(Diagnosis):
    """The result of `sharpness`: the largest eigenvalue of each model's Hessian."""

    small_batch: float
    large_batch: float
    sections: dict[str, tuple[np.ndarray, np.ndarray]]

    def _draw(self, figure: "Figure") -> None:
        axes = figure.subplots()
        for (name, section), value in zip(
            self.sections.items(), (self.small_batch, self.large_batch), strict=True
        ):
            axes.plot(*section, label=f"{name}: largest eigenvalue {value:.3g}")
        axes.set(xlabel="distance along the sharpest direction", ylabel="training loss")
        axes.legend()


def curvature(
    model: keras.Model,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    batch_size: int = 256,
    steps: int | None = None,
    tolerance: float = 1e-3,
) -> Curvature:
    """Tell whether the weights are at a minimum, a maximum or a saddle, or still on a slope.

    Where the gradient vanishes, `loss(w + d) = loss(w) + d'Hd / 2`, so the signs of the extreme eigenvalues
    of H decide, and a negative one's eigenvector leads downhill (Dauphin et al., "Identifying and attacking
    the saddle point problem", 2014). They are found by Lanczos iteration, which never forms H.

    Args:
        model: A compiled model. It is not changed.
        x, y, sample_weight, batch_size, steps: The data, as for `evaluate`. It is read some tens of times,
            so give a sample of a large set.
        tolerance: An eigenvalue counts as 0 within this share of the greatest in magnitude, and the gradient
            does if a Newton step along it would move the weights by less than this share of their norm.

    Example:
        >>> layers = [keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros") for _ in range(2)]
        >>> model = keras.Sequential([keras.Input((1,)), *layers])
        >>> model.compile(loss="mse")
        >>> result = curvature(model, np.ones((1, 1)), np.ones((1, 1)))  # (1 - ab)^2 at a = b = 0
        >>> result.verdict, round(result.smallest), round(result.largest)
        ('saddle', -2, 2)
    """
    tolerance = arguments.number("tolerance", tolerance, above=0, below=1)
    feed = Feed(x, y, sample_weight, batch_size=batch_size, steps=steps)
    landscape = Landscape(model, list(feed), feed.spec)
    (smallest, softest), (largest, stiffest) = landscape.extremes(tolerance / 3)
    zero = tolerance * max(-smallest, largest)
    gradient, loss = landscape.gradient(), landscape.loss()
    norm = float(np.linalg.norm(gradient))
    bend = abs(gradient @ landscape.product(gradient / norm)) / norm if norm else 0.0
    level = norm <= max(bend, zero) * tolerance * max(1.0, float(np.linalg.norm(landscape.weights)))
    falls, rises = smallest < -zero, largest > zero
    shape = {
        (True, True): "saddle",
        (True, False): "maximum",
        (False, True): "minimum",
        (False, False): "flat",
    }
    verdict = shape[falls, rises] if level else "slope"
    evidence = [
        f"The loss is {loss:.4g}. The gradient's norm is {norm:.3g}, which {'is' if level else 'is not'} "
        "negligible for this curvature.",
        f"The Hessian's eigenvalues range from {smallest:.3g} to {largest:.3g}.",
    ]
    if verdict in ("minimum", "maximum") and min(abs(smallest), abs(largest)) <= zero:
        evidence.append("Some directions have no measurable curvature, so the test says nothing about them.")
    sections = {
        "smallest": _section(landscape, softest, _reach(loss, smallest if abs(smallest) > zero else largest)),
        "largest": _section(landscape, stiffest, _reach(loss, largest if abs(largest) > zero else smallest)),
    }
    direction = step = None
    if falls:
        # The curvature may hold only close by, so distances shrink until one lowers the loss.
        reaches = _reach(loss, smallest) * 0.5 ** np.arange(10)
        lowest, distance = min((landscape.loss(d * softest), d) for d in (*reaches, *-reaches))
        direction = landscape.unflatten(np.sign(distance) * softest)
        step = landscape.unflatten(distance * softest)
        evidence.append(
            f"A step of {abs(distance):.3g} along the escape direction gives a loss of {lowest:.4g}."
        )
    return Curvature(
        verdict, tuple(evidence), _REMEDIES[verdict], smallest, largest, norm, direction, step, sections
    )


def sharpness(
    small_batch_model: keras.Model,
    large_batch_model: keras.Model,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    batch_size: int = 256,
    steps: int | None = None,
) -> Sharpness:
    """Compare two trainings of one architecture by the largest eigenvalue of the Hessian.

    Large batches tend to end in sharper minima, which tend to generalize less well (Keskar et al., "On
    Large-Batch Training for Deep Learning", 2017). Sharpness changes when weights are merely rescaled, so the
    comparison holds only for the same architecture, loss and initialization scheme.

    Args:
        small_batch_model, large_batch_model: The compiled, trained models. They are not changed.
        x, y, sample_weight, batch_size, steps: A sample of the training data, as for `evaluate`.

    Example:
        >>> def chain(a, b):  # (1 - ab)^2 has a minimum wherever ab = 1, of sharpness 2 (a^2 + b^2).
        ...     layers = [keras.layers.Dense(1, use_bias=False) for _ in range(2)]
        ...     model = keras.Sequential([keras.Input((1,)), *layers])
        ...     model.set_weights([np.array([[a]]), np.array([[b]])])
        ...     model.compile(loss="mse")
        ...     return model
        >>> sharpness(chain(1, 1), chain(4, 0.25), np.ones((1, 1)), np.ones((1, 1))).verdict
        'large batches are sharper'
    """
    models = {"small batches": small_batch_model, "large batches": large_batch_model}
    shapes = [[tuple(weight.shape) for weight in model.trainable_weights] for model in models.values()]
    if shapes[0] != shapes[1]:
        raise ValueError(f"Expected two models of one architecture. Received weights of shapes {shapes}")
    feed = Feed(x, y, sample_weight, batch_size=batch_size, steps=steps)
    batches = list(feed)
    landscapes = {name: Landscape(model, batches, feed.spec) for name, model in models.items()}
    peaks = {name: landscape.largest(1e-2) for name, landscape in landscapes.items()}
    losses = {name: landscape.loss() for name, landscape in landscapes.items()}
    small_value, large_value = (value for value, _ in peaks.values())
    reach = _reach(max(losses.values()), max(small_value, large_value))
    sections = {name: _section(landscapes[name], peaks[name][1], reach) for name in models}
    evidence = tuple(
        f"With {name}, the largest eigenvalue is {peaks[name][0]:.3g} at a loss of {losses[name]:.3g}."
        for name in models
    )
    verdict, remedies = "equally sharp", []
    if large_value > _SHARPER * max(small_value, 0):
        verdict = "large batches are sharper"
        remedies = [
            "Raise the rate with the batch size: `optimizers.LinearScaling` inside `optimizers.WarmUp`.",
            "Average the last epochs with `callbacks.StochasticWeightAveraging`, or use smaller batches.",
        ]
    elif small_value > _SHARPER * max(large_value, 0):
        verdict = "small batches are sharper"
    if max(losses.values()) > 2 * min(losses.values()) > 0:
        remedies.append(
            "Train both to a similar loss and compare again: sharpness changes as the loss falls."
        )
    return Sharpness(verdict, evidence, tuple(remedies), small_value, large_value, sections)


def _reach(loss: float, eigenvalue: float) -> float:
    """The distance over which this curvature changes the loss by about its own size."""
    return float(np.sqrt(2 * max(abs(loss), 1e-3) / abs(eigenvalue))) if eigenvalue else 1.0


def _section(landscape: Landscape, direction: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    distances = np.linspace(-reach, reach, 21)
    return distances, np.array([landscape.loss(distance * direction) for distance in distances])
