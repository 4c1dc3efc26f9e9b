"""The learning-rate range test."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from kerasml import arguments
from kerasml.callbacks.rates import settable_optimizers
from kerasml.diagnose import Diagnosis
from kerasml.trainer import Trainer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_STEPS = 10


@dataclass(frozen=True, eq=False, repr=False)
class RateSweep(Diagnosis):
    """Each step's rate and loss. `learning_rate` is the one to use, or None if the loss never fell."""

    learning_rate: float | None
    rates: np.ndarray
    losses: np.ndarray

    def _draw(self, figure: "Figure") -> None:
        axes, smooth = figure.subplots(), _smooth(self.losses)
        axes.plot(self.rates, self.losses, ".", alpha=0.4, label="one batch")
        axes.plot(self.rates, smooth, color="C0", label="running median")
        if self.learning_rate is not None:
            axes.axvline(self.learning_rate, color="C1", label=f"suggested: {self.learning_rate:.2g}")
        if np.isfinite(smooth[0]) and (fall := smooth[0] - smooth.min()) > 0:
            axes.set_ylim(smooth.min() - fall / 3, smooth[0] + fall)  # Divergence would flatten the rest.
        axes.set(xscale="log", xlabel="learning rate", ylabel="loss")
        axes.legend()


class LearningRateFinder(keras.callbacks.Callback):
    """Raises the rate at every step until the loss diverges, then stops and undoes all the training.

        rate(t) = min_rate (max_rate / min_rate)^(t / (steps - 1))

    It suggests a tenth of the rate at which the loss was lowest, as that one is too high to go on with.
    The weights, the optimizer and the random state are put back. Smith, "Cyclical Learning Rates for Training
    Neural Networks", 2017.

    Args:
        min_rate, max_rate: The range to try.
        steps: The number of rates to try. It is lowered if the `fit` has fewer steps.

    Example:
        >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
        >>> model.compile("sgd", "mse")  # Stable below a rate of 1.
        >>> finder = LearningRateFinder()
        >>> _ = model.fit(np.ones(100), np.full(100, 9), batch_size=1, callbacks=[finder], verbose=0)
        >>> 0.01 < finder.diagnosis().learning_rate < 1
        True
    """

    def __init__(self, min_rate: float = 1e-6, max_rate: float = 10.0, steps: int = 100) -> None:
        super().__init__()
        self.min_rate = arguments.number("min_rate", min_rate, above=0)
        self.max_rate = arguments.number("max_rate", max_rate, above=self.min_rate)
        self.steps = arguments.integer("steps", steps, at_least=_FEWEST_STEPS)
        self._losses: list[float] = []

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        if not model.built:
            raise ValueError(
                "Expected a built model, whose first weights can be put back. Give it an `Input`."
            )
        self._optimizers = settable_optimizers(self)
        steps = self.steps
        if self.params.get("steps"):
            steps = min(
                steps, self.params["epochs"] * math.ceil(self.params["steps"] / model.steps_per_execution)
            )
        if steps < _FEWEST_STEPS:
            raise ValueError(
                f"Expected a fit of at least {_FEWEST_STEPS} executions. Received {steps}: add epochs."
            )
        if not isinstance(model, Trainer) and not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        variables = [*model.variables, *(v for optimizer in self._optimizers for v in optimizer.variables)]
        self._state = [(variable, variable.numpy()) for variable in variables]
        self._rates, self._losses = np.geomspace(self.min_rate, self.max_rate, steps), []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.model.reset_metrics()  # The logs would hold the epoch's mean, and not this batch's loss.
        for optimizer in self._optimizers:
            optimizer.learning_rate = self._rates[len(self._losses)]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._losses.append(logs["loss"] if math.isfinite(logs["loss"]) else math.inf)
        first, latest = np.median(self._losses[:5]), np.median(self._losses[-5:])
        diverged = math.isinf(self._losses[-1]) or latest > first + 3 * abs(first)
        if diverged or len(self._losses) == len(self._rates):
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        for variable, value in self._state:
            variable.assign(value)
        self._state = []

    def diagnosis(self) -> RateSweep:
        """The verdict is "found", "still falling" or "never fell"."""
        if not self._losses:
            raise ValueError("There is nothing to diagnose yet. Pass this callback to `fit` first.")
        losses = np.array(self._losses)
        rates, smooth = self._rates[: len(losses)], _smooth(losses)
        lowest = int(smooth.argmin())
        early = losses[: max(5, lowest // 2)]
        start = np.median(early[: max(5, len(early) // 2)])
        # The median step between early batches is about the standard deviation of one.
        noise = np.median(np.abs(np.diff(early))) if len(early) > 1 and np.isfinite(early).all() else math.inf
        evidence = (
            f"The loss began at {start:.3g}, and reached {smooth[lowest]:.3g} at rate {rates[lowest]:.2g}.",
            f"The last rate tried, {rates[-1]:.2g}, gave {losses[-1]:.3g}.",
        )
        if not smooth[lowest] < start - 2 * noise:
            remedies = (
                "Try a wider range, more `steps`, or larger batches, whose losses vary less.",
                "If no rate helps, look at the network with `callbacks.GradientMonitor`.",
            )
            return RateSweep("never fell", evidence, remedies, None, rates, losses)
        rate = float(max(rates[lowest] / 10, rates[0]))
        if smooth[-1] <= smooth[lowest]:
            remedy = f"{rate:.2g} is safe, but a higher rate may be faster: raise `max_rate`."
            return RateSweep("still falling", evidence, (remedy,), rate, rates, losses)
        return RateSweep(
            "found", evidence, (f"Train at a learning rate of {rate:.2g}.",), rate, rates, losses
        )


def _smooth(losses: np.ndarray) -> np.ndarray:
    """A centred running median. An exponential average would lag, and so point to too high a rate."""
    half = max(1, len(losses) // 25)
    return np.array([np.median(losses[max(0, i - half) : i + half + 1]) for i in range(len(losses))])
