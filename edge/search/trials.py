"""Making one candidate: prune, recover and measure, all before a deadline."""

import time
from dataclasses import replace

import numpy as np

from edge.distill.recover import batch_size_for, recover
from edge.graph import Graph, build_model
from edge.graph.ports import predictor, signature_of
from edge.measure.scores import score
from edge.passes.prune.selection import by_cost
from edge.progress import Progress
from edge.search import prices
from edge.search.gradual import prune_once
from edge.search.judge import Candidate, Judge
from edge.units import format_size, format_time

# A trial's effort is its length in short trials.
MOST_EFFORT = 5
_SHORT_SHARE = 0.05
# On little data a short trial ends early, since more passes would only overfit.
_SHORT_EPOCHS, _SHORT_STEPS = 4, 600
_DAMAGE_SAMPLE = 256


class Trials:
    """The steps of the search, and the clock. `short` is the length of a short trial, in seconds."""

    def __init__(self, judge: Judge, deadline: float, rng: np.random.Generator, progress: Progress) -> None:
        self.judge, self.deadline, self.rng, self.progress = judge, deadline, rng, progress
        self.total = self.left
        self.short = max(_SHORT_SHARE * self.total, 2 * judge.seconds)
        self._pruning_seconds = judge.seconds  # A guess, until it has been done once.

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def has_time(self) -> bool:
        """Whether a trial could end in time. Tracing a training step takes about as long as judging."""
        return self.left > self._pruning_seconds + 2.2 * self.judge.seconds + 2

    def prune(self, parent: Graph, ratio: float, price: prices.Price | None = None) -> Graph | None:
        """Cut the parent to `ratio` of its price, or return None if it has nothing left to lose."""
        started, target = time.monotonic(), self.judge.target
        price = price or prices.time_and_bytes(parent, target)
        goal = ratio * prices.total(price, parent)
        graph = prune_once(
            parent,
            lambda dependencies, scores: by_cost(dependencies, scores, price, goal, target.multiple),
            self.judge.splits.training,
            self.rng,
            seconds=self.short / 4,
        )
        self._pruning_seconds = time.monotonic() - started
        return graph if graph.parameters < parent.parameters else None

    def damage(self, graph: Graph) -> float:
        """The points of agreement with the original that an untrained graph lacks, on its worst output."""
        tasks = [replace(task, metric="agreement") for task in self.judge.tasks]
        sample = self.judge.splits.training[:_DAMAGE_SAMPLE]
        scores = score(predictor(build_model(graph), signature_of(graph)), sample.batches(), tasks)
        return 100 - min(result.value for result in scores)

    def effort(self, seconds: float) -> float:
        return min(seconds / self.short, MOST_EFFORT)

    def run(self, graph: Graph, seconds: float | None = None, earlier_effort: float = 0) -> Candidate:
        """Train for `seconds`, or else for a short trial, and have the result judged."""
        splits, number = self.judge.splits, len(self.judge.candidates)
        steps_an_epoch = len(splits.training) / batch_size_for(graph, splits.training)
        epochs = max(_SHORT_EPOCHS, _SHORT_STEPS / steps_an_epoch) * (MOST_EFFORT if seconds else 1)
        seconds = min(seconds or self.short, self.left - 1.2 * self.judge.seconds)
        with self.progress.step(f"Training candidate {number}, with {graph.parameters:,} parameters"):
            if seconds > self.judge.seconds:
                tasks = splits.tasks["training"]
                graph = recover(graph, splits.training, tasks, self.rng, epochs=epochs, seconds=seconds)
            candidate = self.judge.measure(graph, earlier_effort + self.effort(seconds))
        announce(self.judge, candidate, self.progress)
        return candidate


def announce(judge: Judge, candidate: Candidate, progress: Progress) -> None:
    number, drop = judge.candidates.index(candidate), candidate.drop
    name = f"Candidate {number}" if number else "Plain conversion"
    verdict = "within the budget" if judge.meets_budget(candidate) else "over the budget"
    progress.say(
        f"  {name}: {format_size(candidate.usage['flash'])}, "
        f"{format_time(candidate.usage['latency'])}, drop {drop.value:.2f} ± {drop.standard_error:.2f}: "
        f"{verdict if candidate.verified else 'fails verification'}"
    )
