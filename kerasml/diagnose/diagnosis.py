"""What every diagnosis gives."""

import abc
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(abc.ABC):
    """A verdict in a few fixed words, the measurements that led to it, and what to do about it."""

    verdict: str
    evidence: tuple[str, ...]
    remedies: tuple[str, ...]

    def __repr__(self) -> str:
        lines = [f"Verdict: {self.verdict}"]
        for heading, items in (("Evidence", self.evidence), ("Remedies", self.remedies)):
            lines += [f"{heading}:", *(f"  - {item}" for item in items)] if items else []
        return "\n".join(lines)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the evidence, and save it if given a path. No window opens, and pyplot is left alone."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.5), layout="constrained")
        figure.suptitle(f"Verdict: {self.verdict}")
        self._draw(figure)
        if path is not None:
            figure.savefig(path)
        return figure

    @abc.abstractmethod
    def _draw(self, figure: "Figure") -> None: ...
