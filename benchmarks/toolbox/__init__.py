"""The training toolbox, each method beside the same run without it."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.figure import Figure
from benchmarks.toolbox import deep_sigmoid, maxout, optimizer_cost, spatial_transformer, trainer

PARTS: dict[str, Callable[[Path | None], list[Figure]]] = {
    "maxout": maxout.run,
    "spatial-transformer": spatial_transformer.run,
    "optimizer-cost": optimizer_cost.run,
    "deep-sigmoid": deep_sigmoid.run,
    "trainer": trainer.run,
}
