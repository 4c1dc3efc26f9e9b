"""The search: prune a little, recover, measure, and decide what to try next.

Short trials first go down until one fails. The rest of the time goes to a few long ones near that edge,
because longer training wins back what a short one cannot.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge.distill.recover import batch_size_for, recover
from edge.graph import Graph, Node, build_model
from edge.graph.costs import graph_cost, node_cost
from edge.graph.ports import predictor, signature_of
from edge.measure.scores import score
from edge.passes.prune.selection import by_cost
from edge.progress import Progress
from edge.search.gradual import prune_once
from edge.search.judge import Candidate, Judge
from edge.units import format_size, format_time

_SHORT_TRIAL, _EXPLORING = 0.05, 0.45  # Shares of the search's time.
_LONG_TRIAL, _LONG_EFFORT = 3, 5  # The usual and the greatest length of a long trial, in short ones.
_MOST_SHORT_TRIALS, _MOST_LONG_TRIALS = 20, 6
# A short trial on little data ends early: more passes would only overfit.
_SHORT_EPOCHS, _SHORT_STEPS = 4, 600
_REPAIRABLE, _DAMAGE_SAMPLE = 15, 256  # Points of agreement with the original, and examples to measure it on.


class Descent:
    """Adds candidates to a judge that holds the plain conversion, until nothing more is worth the time."""

    def __init__(self, judge: Judge, deadline: float, rng: np.random.Generator, progress: Progress) -> None:
        self.judge, self.deadline, self.rng, self.progress = judge, deadline, rng, progress
        self.total = self.left
        self.short = max(_SHORT_TRIAL * self.total, 2 * judge.seconds)

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def has_time(self) -> bool:
        """Whether a trial could end in time: pruning and tracing take about as long as judging does."""
        return self.left > 3 * self.judge.seconds + 2

    def run(self) -> None:
        if self.judge.budget.limits:
            self._fit_limits()
        else:
            self._explore()
            self._settle()

    def _explore(self) -> None:
        latest = self.judge.plain
        for _ in range(_MOST_SHORT_TRIALS):
            if not self.has_time or self.left < (1 - _EXPLORING) * self.total:
                return
            if (graph := self._cautious_prune(latest)) is None:
                return
            latest = self._trial(graph, self.short)
            # A near miss is a better place to go on from than the last success.
            if not self._hopeful(latest, self.short * 2):
                return

    def _settle(self) -> None:
        for remaining in range(_MOST_LONG_TRIALS, 0, -1):
            if not self.has_time:
                return
            trials = np.clip(round(self.left / (_LONG_TRIAL * self.short)), 1, remaining)
            seconds = self.left / trials
            if (plan := self._next(seconds)) is None:
                return
            self._trial(plan[0], seconds, effort=plan[1], long=True)

    def _next(self, seconds: float) -> tuple[Graph, float] | None:
        """Choose a graph to train for long, and give the effort that its widths have had already."""
        judge = self.judge
        tried = {_widths(candidate.graph): candidate for candidate in judge.candidates}
        best = judge.best()
        if not judge.accurate(best):
            # Even the plain conversion loses too much. Training may give weights that quantize better.
            return (best.graph, best.effort) if best.effort < _LONG_EFFORT else None

        def size(candidate: Candidate) -> float:
            return self._size(candidate.graph, best.graph)

        misses = sorted((c for c in tried.values() if size(c) < 1 and not judge.accurate(c)), key=size)
        if hope := next((miss for miss in misses if self._hopeful(miss, seconds)), None):
            return hope.graph, hope.effort
        ratios = [self._stride(best)]
        if misses:
            # Aim where the line from the success to the nearest miss would meet the limit.
            here, there = self._expected(best, seconds), self._expected(misses[-1], seconds)
            share = np.clip((judge.budget.max_drop - here) / max(there - here, 1e-9), 0.1, 0.6)
            ratios = [size(misses[-1]) ** share, 0.999]
        for ratio in ratios:
            graph = self._prune(best, ratio)
            if graph and _widths(graph) not in tried:
                return graph, 0
        return (misses[-1].graph, misses[-1].effort) if misses and misses[-1].effort < _LONG_EFFORT else None

    def _fit_limits(self) -> None:
        """Prune no further than the limits need, then spend the rest of the time on accuracy."""
        judge, latest = self.judge, self.judge.plain
        while (excess := judge.excess(latest)) and self.has_time:
            resource = max(excess, key=excess.__getitem__)
            steps = max(
                1, min(math.ceil(math.log(excess[resource], 1 / 0.6)), int(self.left / self.short / 3))
            )
            ratio = 0.99 * excess[resource] ** (-1 / steps)
            if (graph := self._prune(latest, ratio, self._resource_cost(resource, latest.graph))) is None:
                return
            latest = self._trial(graph, self.short)
        if self.has_time and not judge.meets_budget(judge.plain):
            self._trial(latest.graph, self.left, effort=latest.effort, long=True)

    def _stride(self, candidate: Candidate) -> float:
        """The share of the cost to keep: the more accuracy there is to spare, the less."""
        limit = self.judge.budget.max_drop
        spare = (limit - candidate.drop.bound) / max(limit, 1e-9)
        return float(np.interp(spare, (0, 0.7), (0.85, 0.6)))

    def _expected(self, candidate: Candidate, seconds: float) -> float:
        """A guess at the drop's bound after more training: eight times as much takes off about a third."""
        effort = max(candidate.effort, 1)
        kept = (effort / (effort + min(seconds / self.short, _LONG_EFFORT))) ** 0.17
        return min(candidate.drop.value, candidate.drop.value * kept) + candidate.drop.standard_error

    def _hopeful(self, candidate: Candidate, seconds: float) -> bool:
        return self._expected(candidate, seconds) <= self.judge.budget.max_drop

    def _mixed_cost(self, reference: Graph) -> Callable[[Node], float]:
        """Time and bytes weigh the same, each as a share of the reference's."""
        target = self.judge.target
        cost, parameters = graph_cost(reference, target), max(reference.parameters, 1)
        return lambda node: node_cost(node, target) / cost + _parameters(node) / parameters

    def _resource_cost(self, resource: str, reference: Graph) -> Callable[[Node], float]:
        if resource == "flash":
            return _parameters
        if resource == "latency":
            return lambda node: node_cost(node, self.judge.target)
        # Only the peak counts, so the layers near it must give way first.
        peak = max(map(_activations, reference.nodes))
        return lambda node: max(_activations(node) - peak / 2, 0) + 1e-3 * _activations(node)

    def _size(self, graph: Graph, reference: Graph) -> float:
        cost = self._mixed_cost(reference)
        return sum(map(cost, graph.nodes)) / sum(map(cost, reference.nodes))

    def _prune(
        self, parent: Candidate, ratio: float, cost: Callable[[Node], float] | None = None
    ) -> Graph | None:
        """Cut the parent to `ratio` of its cost, or return None if it has nothing left to lose."""
        price = cost or self._mixed_cost(parent.graph)
        goal, multiple = ratio * sum(map(price, parent.graph.nodes)), self.judge.target.multiple
        graph = prune_once(
            parent.graph,
            lambda dependencies, scores: by_cost(dependencies, scores, price, goal, multiple),
            self.judge.splits.training,
            self.rng,
            seconds=self.short / 4,
        )
        return graph if graph.parameters < parent.graph.parameters else None

    def _cautious_prune(self, parent: Candidate) -> Graph | None:
        """Take a stride, and shorten it if the outputs change by more than a short trial could repair."""
        stride, sample = self._stride(parent), self.judge.splits.training[:_DAMAGE_SAMPLE]
        tasks = [replace(task, metric="agreement") for task in self.judge.tasks]
        for ratio in (stride, stride**0.5):
            if (graph := self._prune(parent, ratio)) is None:
                return None
            scores = score(predictor(build_model(graph), signature_of(graph)), sample.batches(), tasks)
            if 100 - min(result.value for result in scores) < _REPAIRABLE + 2 * self.judge.budget.max_drop:
                return graph
        return self._prune(parent, stride**0.25)

    def _trial(self, graph: Graph, seconds: float, *, effort: float = 0, long: bool = False) -> Candidate:
        splits = self.judge.splits
        seconds = min(seconds, self.left - 1.2 * self.judge.seconds)
        added = min(seconds / self.short, _LONG_EFFORT) if long else 1
        epochs = max(
            _SHORT_EPOCHS, _SHORT_STEPS * batch_size_for(graph, splits.training) / len(splits.training)
        ) * (_LONG_EFFORT if long else 1)
        number = len(self.judge.candidates)
        with self.progress.step(f"Training candidate {number}, with {graph.parameters:,} parameters"):
            if seconds > 0:
                graph = recover(
                    graph, splits.training, splits.tasks["training"], self.rng, epochs=epochs, seconds=seconds
                )
            candidate = self.judge.measure(graph, effort + added)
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


def _widths(graph: Graph) -> tuple[int, ...]:
    return tuple(node.output.channels for node in graph.nodes)


def _parameters(node: Node) -> float:
    return sum(weight.size for weight in node.weights.values())


def _activations(node: Node) -> float:
    return sum(value.size for value in (*node.inputs, *node.outputs))
