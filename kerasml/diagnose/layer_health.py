"""The verdict on what `callbacks.GradientMonitor` measured."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kerasml.diagnose.diagnosis import Diagnosis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEAD, SATURATED = 0.75, 0.9  # Networks that train well often have half as much.
FACTOR = 1000.0  # By which the gradient must shrink or grow on its way back.

_REMEDIES = {
    "exploding gradients": (
        "Lower the learning rate, warm it up, or set `clipnorm` on the optimizer.",
        "Scale the inputs, use He or Glorot initialization, or add normalization layers.",
    ),
    "dead units": (
        "Use Leaky ReLU, PReLU or Maxout units, which always pass a gradient.",
        "Lower the learning rate, and check for large negative biases.",
    ),
    "saturated units": (
        "Scale the inputs, start from smaller weights, or normalize before the activation.",
        "Use ReLU, Leaky ReLU, PReLU or Maxout units.",
    ),
    "vanishing gradients": (
        "Use ReLU, Leaky ReLU, PReLU or Maxout units, with He or Glorot initialization.",
        "Add normalization layers or skip connections, or use fewer layers.",
    ),
    "healthy": (),
}


@dataclass(frozen=True)
class LayerRecord:
    """One layer at one time. A value is None where it does not apply."""

    name: str
    network: int
    output_gradient: float | None
    weight_gradient: float | None
    dead: float | None
    saturated: float | None


@dataclass(frozen=True, eq=False, repr=False)
class LayerHealth(Diagnosis):
    """`gradient_ratio` is the gradient's norm at the first layers over that at the last."""

    gradient_ratio: float
    records: dict[int, list[LayerRecord]]

    def _draw(self, figure: "Figure") -> None:
        from matplotlib import colormaps

        figure.set_size_inches(8, 6)
        upper, lower = figure.subplots(2, sharex=True, height_ratios=(2, 1))
        epochs = list(self.records)
        shown = sorted({epochs[round(i)] for i in np.linspace(0, len(epochs) - 1, 5)})
        for epoch, shade in zip(shown, np.linspace(0.8, 0, len(shown)), strict=True):
            norms = [record.output_gradient or math.nan for record in self.records[epoch]]
            upper.plot(norms, marker=".", color=colormaps["viridis"](shade), label=f"after {epoch} epochs")
        positive = any(0 < (r.output_gradient or 0) < math.inf for e in shown for r in self.records[e])
        upper.set(yscale="log" if positive else "linear", ylabel="gradient norm at the layer's output")
        upper.legend()
        latest = self.records[epochs[-1]]
        positions = np.arange(len(latest))
        lower.bar(positions, [100 * (record.dead or 0) for record in latest], color="C3", label="dead")
        lower.bar(
            positions, [100 * (record.saturated or 0) for record in latest], color="C1", label="saturated"
        )
        lower.set(ylim=(0, 100), ylabel="% of units, at the end")
        if not any(record.dead or record.saturated for record in latest):
            lower.text(0.5, 0.5, "none found", ha="center", va="center", transform=lower.transAxes)
        every = math.ceil(len(latest) / 40) or 1
        lower.set_xticks(
            positions[::every], [record.name for record in latest[::every]], rotation=45, ha="right"
        )
        lower.legend()


def judge(records: dict[int, list[LayerRecord]]) -> LayerHealth:
    """Name the first of the faults, in the order in which they cause one another."""
    layers = list(records.values())[-1]
    networks = sorted({layer.network for layer in layers})
    flows = [_flow([layer for layer in layers if layer.network == network]) for network in networks]
    ratio, sentence = max(flows, key=lambda flow: abs(math.log(flow[0] or 1e-300)), default=_flow([]))
    evidence, found = [sentence], []
    norms = [norm for layer in layers for norm in (layer.output_gradient, layer.weight_gradient) if norm]
    if not np.isfinite(norms).all():
        ratio, evidence, found = math.inf, ["Some gradients are not finite."], ["exploding gradients"]
    for kind, limit in (("dead", DEAD), ("saturated", SATURATED)):
        shares = [(getattr(layer, kind), layer.name) for layer in layers if getattr(layer, kind) is not None]
        if shares:
            share, name = max(shares, key=lambda pair: pair[0])
            worst = f"The largest share of {kind} units is {share:.0%}, in {name}."
            evidence.append(worst if share else f"No unit is {kind}.")
            found += [f"{kind} units"] if share > limit else []
    found += (
        ["exploding gradients"] if ratio > FACTOR else ["vanishing gradients"] if ratio < 1 / FACTOR else []
    )
    verdict = found[0] if found else "healthy"
    return LayerHealth(verdict, tuple(evidence), _REMEDIES[verdict], ratio, dict(records))


def _flow(layers: list[LayerRecord]) -> tuple[float, str]:
    """How the gradient changes on its way back through one network."""
    reached = [(layer.output_gradient, layer.name) for layer in layers if layer.output_gradient is not None]
    if len(reached) < 2 or not any(norm for norm, _ in reached):
        return 1.0, "The gradient passes through too few layers to compare them."
    # A normalization layer divides the gradient by the scale of its inputs, which does no harm.
    first, first_name = max(reached[: 2 if len(reached) > 3 else 1])
    last, last_name = next(pair for pair in reversed(reached) if pair[0])
    ratio = first / last
    return (
        ratio,
        f"The gradient's norm is {last:.2g} at {last_name}, and {ratio:.2g} times that at {first_name}.",
    )
