"""One measured row of a benchmark."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """What was measured, our value, the baseline's value in the same run, and the goal in words."""

    figure: str
    ours: float
    baseline: float | None
    target: str
    met: bool
