"""The search: deciding which candidate to try next.

Short trials first go down until one fails. The rest of the time goes to a few long ones near that edge,
because longer training wins back what a short one cannot.
"""

import math

import numpy as np

from edge.graph import Graph
from edge.search import prices
from edge.search.judge import Candidate
from edge.search.trials import MOST_EFFORT, Trials

_EXPLORING = 0.45  # The share of the time for short trials.
_USUAL_EFFORT = 3
_MOST_SHORT_TRIALS, _MOST_LONG_TRIALS = 20, 6
_LONGEST_STRIDE, _SHORTEST_STRIDE = 0.6, 0.85
_REPAIRABLE = 15  # Points of agreement with the original.


class Descent:
    """Adds candidates to a judge that holds the plain conversion, until nothing more is worth the time."""

    def __init__(self, trials: Trials) -> None:
        self.trials, self.judge, self.max_drop = trials, trials.judge, trials.judge.budget.max_drop

    def run(self) -> None:
        if self.judge.budget.limits:
            self._fit_limits()
        else:
            self._explore()
            self._settle()

    def _explore(self) -> None:
        trials, latest = self.trials, self.judge.plain
        for _ in range(_MOST_SHORT_TRIALS):
            if not trials.has_time or trials.left < (1 - _EXPLORING) * trials.total:
                return
            if (graph := self._cautious_stride(latest)) is None:
                return
            latest = trials.run(graph)
            # A near miss is a better place to go on from than the last success.
            if self._expected(latest, 2 * trials.short) > self.max_drop:
                return

    def _cautious_stride(self, parent: Candidate) -> Graph | None:
        """Take a stride, and shorten it if the outputs change by more than a short trial could repair."""
        for share in (1, 0.5, 0.25):
            graph = self.trials.prune(parent.graph, self._stride(parent) ** share)
            if graph is None or share == 0.25 or not self.trials.has_time:
                break
            if self.trials.damage(graph) < _REPAIRABLE + 2 * self.max_drop:
                break
        return graph

    def _settle(self) -> None:
        trials = self.trials
        for remaining in range(_MOST_LONG_TRIALS, 0, -1):
            seconds = trials.left / np.clip(round(trials.left / (_USUAL_EFFORT * trials.short)), 1, remaining)
            if not trials.has_time or (plan := self._next(seconds)) is None:
                return
            trials.run(plan[0], seconds, earlier_effort=plan[1])

    def _next(self, seconds: float) -> tuple[Graph, float] | None:
        """Choose a graph to train for long, and give the effort that its widths have had already."""
        judge, best = self.judge, self.judge.best()
        if not judge.accurate(best):
            # Even the plain conversion loses too much. Training may give weights that quantize better.
            return _again(best)
        price = prices.time_and_bytes(best.graph, judge.target)

        def size(candidate: Candidate) -> float:
            return prices.total(price, candidate.graph) / prices.total(price, best.graph)

        tried = {_widths(candidate.graph): candidate for candidate in judge.candidates}
        misses = sorted((c for c in tried.values() if size(c) < 1 and not judge.accurate(c)), key=size)
        if hope := next((miss for miss in misses if self._expected(miss, seconds) <= self.max_drop), None):
            return hope.graph, hope.effort
        ratios = [self._stride(best)]
        if misses:
            # Aim where the line from the success to the nearest miss would meet the limit.
            here, there = self._expected(best, seconds), self._expected(misses[-1], seconds)
            share = np.clip((self.max_drop - here) / max(there - here, 1e-9), 0.1, 0.6)
            ratios = [size(misses[-1]) ** share, 0.999]
        for ratio in ratios:
            graph = self.trials.prune(best.graph, ratio) if self.trials.has_time else None
            if graph and _widths(graph) not in tried:
                return graph, 0
        return _again(misses[-1]) if misses else None

    def _fit_limits(self) -> None:
        """Prune no further than the limits need, then spend the rest of the time on accuracy."""
        judge, trials, latest = self.judge, self.trials, self.judge.plain
        while excess := judge.excess(latest):
            resource = max(excess, key=excess.__getitem__)
            strides = math.ceil(math.log(excess[resource], 1 / _LONGEST_STRIDE))
            ratio = 0.99 * excess[resource] ** (-1 / max(1, min(strides, trials.left // (3 * trials.short))))
            price = prices.of_resource(resource, latest.graph, judge.target)
            if not trials.has_time or (graph := trials.prune(latest.graph, ratio, price)) is None:
                return
            latest = trials.run(graph)
        if trials.has_time and not judge.meets_budget(judge.plain):
            trials.run(latest.graph, trials.left, earlier_effort=latest.effort)

    def _stride(self, candidate: Candidate) -> float:
        """The share of the cost to keep: the more accuracy there is to spare, the less."""
        spare = (self.max_drop - candidate.drop.bound) / max(self.max_drop, 1e-9)
        return float(np.interp(spare, (0, 0.7), (_SHORTEST_STRIDE, _LONGEST_STRIDE)))

    def _expected(self, candidate: Candidate, seconds: float) -> float:
        """A guess at the drop's bound after more training: eight times as much takes off about a third."""
        effort = max(candidate.effort, 1)
        kept = (effort / (effort + self.trials.effort(seconds))) ** 0.17
        return min(candidate.drop.value, candidate.drop.value * kept) + candidate.drop.standard_error


def _again(candidate: Candidate) -> tuple[Graph, float] | None:
    can_improve = candidate.graph.parameters and candidate.effort < MOST_EFFORT
    return (candidate.graph, candidate.effort) if can_improve else None


def _widths(graph: Graph) -> tuple[int, ...]:
    return tuple(node.output.channels for node in graph.nodes)
