"""Cutting units out of weights, settings and shapes."""

import numpy as np

from edge.graph import Graph, Operator, Value
from edge.graph.groups import Dependencies


def kept_channels(dependencies: Dependencies, units: np.ndarray) -> np.ndarray:
    """For every channel number, whether it stays."""
    return ~np.isin(dependencies.unit, units)


def cut(
    dependencies: Dependencies, units: np.ndarray, refitted: dict[Operator, Operator] | None = None
) -> Graph:
    """Return the graph without `units`. `refitted` gives operators other weights to start from."""
    trace, kept, operators = dependencies.trace, kept_channels(dependencies, units), {}
    for operator in trace.slices.keys() | trace.settings.keys():
        weights = dict((refitted or {}).get(operator, operator).weights)
        slices = [part for part in trace.slices.get(operator, {}).values() if not kept[part.channels].all()]
        for part in slices:
            weights[part.weight] = part.from_rows(part.rows(weights[part.weight])[kept[part.channels]])
        config = {
            key: setting.value(int(kept[setting.channels].sum()))
            for key, setting in trace.settings.get(operator, {}).items()
        }
        # An initializer made from an array, such as pretrained embeddings, has the old shape.
        sized = [key for key, value in operator.config.items() if slices and _holds_array(value)]
        operators[operator] = operator.edit(weights, **config, **dict.fromkeys(sized, "zeros"))
    values = {
        value: Value((*value.shape[:-1], int(kept[channels].sum())), value.dtype)
        for value, channels in trace.channels.items()
        if not kept[channels].all()
    }
    return dependencies.graph.with_operators(operators).rewrite({}, values)


def _holds_array(setting: object) -> bool:
    is_constant = isinstance(setting, dict) and setting.get("class_name") == "Constant"
    return is_constant and not np.isscalar(setting["config"]["value"])  # type: ignore[index]
