"""Handing the work of removed channels to those that stay.

Channels are correlated, so least squares can predict a removed one from the others. Adding that prediction
to the kernels that read it keeps much of the accuracy before any training (He et al., 2017).
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import scipy.linalg

from edge.graph import Operator, Role, build_model
from edge.graph.groups import Dependencies
from edge.graph.ports import call_flat, running_on_data
from edge.load.data import Batch
from edge.passes.prune.surgery import kept_channels

MAX_CHANNELS = 2048
_ROWS_PER_BATCH = 4096


def refit(
    dependencies: Dependencies, units: np.ndarray, batches: Iterable[Batch]
) -> dict[Operator, Operator]:
    """Return the operators that read `units`, with kernels that no longer need them."""
    graph, trace, kept = dependencies.graph, dependencies.trace, kept_channels(dependencies, units)
    readers = [
        (node, part)
        for node in graph.nodes
        for part in trace.slices.get(node.operator, {}).values()
        if part.role is Role.READS
        and part.groups == 1
        and part.channels is trace.channels[node.inputs[0]]
        and graph.operators[node.operator] == 1
        and len(part.channels) <= MAX_CHANNELS
        and not kept[part.channels].all()
    ]
    if not readers:
        return {}
    values = list(dict.fromkeys(node.inputs[0] for node, _ in readers))
    probe = build_model(graph.with_outputs(values), to_train=False)
    moments: dict = defaultdict(float)
    for batch in batches:
        with running_on_data():
            outputs = call_flat(probe, batch.x)
        for value, activations in zip(values, outputs, strict=True):
            rows = np.reshape(activations, (-1, value.channels))
            rows = rows[:: len(rows) // _ROWS_PER_BATCH | 1]
            moments[value] += (rows.T @ rows).astype(np.float64)

    refitted = {}
    for node, part in readers:
        stays, moment = kept[part.channels], moments[node.inputs[0]]
        known = moment[np.ix_(stays, stays)]
        # The ridge stops a channel that was nearly silent in the sample from being amplified.
        ridge = 1e-2 * np.trace(known) / len(known) + 1e-20
        mix = scipy.linalg.solve(
            known + ridge * np.eye(len(known)), moment[np.ix_(stays, ~stays)], assume_a="pos"
        )
        rows = part.rows(node.weights[part.weight]).copy()
        rows[stays] += np.tensordot(mix, rows[~stays], 1).astype(rows.dtype)
        refitted[node.operator] = node.operator.edit({part.weight: part.from_rows(rows)})
    return refitted
