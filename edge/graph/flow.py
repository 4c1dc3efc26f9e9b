"""Following channels through a graph.

Every channel on the last axis of every tensor gets a number. A layer's rule says which numbers must stay or
go together, and which slices of its weights and which settings belong to them.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge.graph.registry import rule_of
from edge.graph.structure import Graph, Node, Operator, Value, values_in


class Role(enum.Enum):
    """What a slice of a weight does with its channel."""

    READS = "mixes it into other channels"
    WRITES = "makes it, or adds to it"
    SCALES = "multiplies it"
    GAINS = "sets its size, after normalization"
    FOLLOWS = "is only kept or removed with it"


@dataclass(frozen=True, eq=False)
class Slice:
    """One axis of one weight, and the channel at each position on it."""

    weight: str
    axis: int
    channels: np.ndarray
    role: Role
    # The kernel of a grouped convolution holds its input channels in this many blocks, side by side.
    groups: int = 1

    def rows(self, weight: np.ndarray) -> np.ndarray:
        """View the weight with one channel at each position on the first axis."""
        if self.groups == 1:
            return np.moveaxis(weight, self.axis, 0)
        return np.concatenate([np.moveaxis(part, self.axis, 0) for part in np.split(weight, self.groups, -1)])

    def from_rows(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([np.moveaxis(part, 0, self.axis) for part in np.split(rows, self.groups)], -1)


@dataclass(frozen=True, eq=False)
class Setting:
    """A config entry that depends on how many of `channels` are left."""

    key: str
    channels: np.ndarray
    value: Callable[[int], Any]


@dataclass
class Trace:
    """All that the rules declared about a graph."""

    size: int = 0
    channels: dict[Value, np.ndarray] = field(default_factory=dict)
    slices: dict[Operator, dict[tuple[str, int], Slice]] = field(default_factory=dict)
    settings: dict[Operator, dict[str, Setting]] = field(default_factory=dict)
    origins: list[tuple[Operator, np.ndarray]] = field(default_factory=list)
    ties: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    balances: list[np.ndarray] = field(default_factory=list)
    locked: list[np.ndarray] = field(default_factory=list)

    def number(self, count: int) -> np.ndarray:
        self.size += count
        return np.arange(self.size - count, self.size)


class Flow:
    """What a `Rule.channels` function is given: one call of a layer, and the means to describe it."""

    def __init__(self, node: Node, trace: Trace) -> None:
        self.node, self.config, self._trace = node, node.config, trace
        self.inputs = [trace.channels[value] for value in values_in(node.args)]

    @property
    def input(self) -> np.ndarray:
        return self.inputs[0]

    def new(self, setting: str) -> np.ndarray:
        """Return the channels that this layer makes. `setting` names the config entry that counts them."""
        channels = self._trace.number(self.config[setting])
        self._trace.origins.append((self.node.operator, channels))
        self.setting(setting, channels)
        return channels

    def weight(self, name: str, axis: int, channels: np.ndarray, role: Role, groups: int = 1) -> None:
        """Declare that an axis of a weight, if the layer has that weight, runs along `channels`."""
        if name in self.node.weights:
            slices = self._trace.slices.setdefault(self.node.operator, {})
            first = slices.setdefault((name, axis), Slice(name, axis, channels, role, groups))
            self.tie(first.channels, channels)  # The calls of a shared layer must agree.

    def setting(self, key: str, channels: np.ndarray, value: Callable[[int], Any] = int) -> None:
        """Declare that a config entry is `value(number of these channels that are left)`."""
        settings = self._trace.settings.setdefault(self.node.operator, {})
        self.tie(settings.setdefault(key, Setting(key, channels, value)).channels, channels)

    def tie(self, first: np.ndarray, *others: np.ndarray) -> np.ndarray:
        """Make the channels at each position stay or go together."""
        for other in others:
            if len(other) != len(first):
                self.lock(np.concatenate([first, other]))
            elif other is not first:
                self._trace.ties.append((first, other))
        return first

    def balance(self, channels: np.ndarray, blocks: int) -> None:
        """Make each of `blocks` equal runs of the channels lose the same number."""
        if blocks > 1:
            self._trace.balances.append(channels.reshape(blocks, -1))

    def lock(self, channels: np.ndarray) -> None:
        """Keep all of these channels."""
        self._trace.locked.append(channels)


def trace_channels(graph: Graph) -> Trace:
    """Apply each node's rule. A node without one is a boundary: all that enters or leaves it is kept."""
    trace, boundaries = Trace(), set()

    def fix(values: list[Value] | tuple[Value, ...]) -> None:
        for value in values:
            if value not in trace.channels:
                trace.channels[value] = trace.number(value.channels)
            trace.locked.append(trace.channels[value])

    fix(values_in(graph.inputs))
    for node in graph.nodes:
        follow = rule_of(node).channels
        usable = len(node.outputs) == 1 and len(node.output.shape) > 1 and values_in(node.args)
        last = node.config.get("data_format", "channels_last") == "channels_last"
        channels = follow(Flow(node, trace)) if follow and usable and last else None
        if channels is None or len(channels) != node.output.channels:
            boundaries.add(node.operator)
            fix([*node.inputs, *node.outputs])
        else:
            trace.channels[node.output] = channels
            fix(values_in(node.kwargs))
    fix(values_in(graph.outputs))
    for operator in boundaries:  # Another call of the same layer may have been followed.
        trace.locked += [part.channels for part in trace.slices.get(operator, {}).values()]
        trace.locked += [part.channels for part in trace.settings.get(operator, {}).values()]
    return trace
