"""How much each unit matters. A unit that cannot affect the output scores exactly 0."""

from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from edge.graph import Operator, Role, build_model
from edge.graph.activations import output_activations, to_logits, value_at_zero
from edge.graph.build import traceable
from edge.graph.flow import Slice
from edge.graph.groups import Dependencies
from edge.graph.ports import call_flat, running_on_data, signature_of
from edge.graph.registry import rule_of
from edge.graph.structure import Node, Value, values_in
from edge.load.data import Batch
from edge.passes.strides import split_strides


def by_norm(dependencies: Dependencies) -> np.ndarray:
    """Score a unit by the norm of the weights that make it, times the norm of those that read it.

    The product does not change when a layer is scaled up and the next one down. Scores are relative to
    their group's mean, which makes layers of any size comparable.
    """
    scores = np.zeros(dependencies.size)
    energies: dict[Value, np.ndarray] = {}
    for node in dependencies.graph.nodes:
        _spread_energy(dependencies, node, energies, scores)
    for group in dependencies.groups:
        scores[group.units] /= scores[group.units].mean() or 1
    return scores


def _spread_energy(
    dependencies: Dependencies, node: Node, energies: dict[Value, np.ndarray], scores: np.ndarray
) -> None:
    """Estimate each output channel's mean square from the weights, and credit the units that are read."""
    rule, channels, unit = rule_of(node), dependencies.trace.channels, dependencies.unit
    if not rule.channels:
        return
    inputs = values_in(node.args)
    units = np.unique(unit[np.concatenate([channels[value] for value in (*inputs, node.output)])])

    def place(numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(units, unit[numbers])

    def per_unit(numbers: np.ndarray, values: np.ndarray, absent: float = 0) -> np.ndarray:
        totals, counts = (np.bincount(place(numbers), weights, len(units)) for weights in (values, None))
        return np.where(counts, totals / np.maximum(counts, 1), absent)

    ones = {value: np.ones(value.channels) for value in inputs}
    parts = [per_unit(channels[v], energies.get(v, ones[v]), absent=rule.multiplies) for v in inputs]
    energy = np.prod(parts, axis=0) if rule.multiplies else np.sum(parts, axis=0)
    slices = dependencies.trace.slices.get(node.operator, {}).values()
    for role in (Role.SCALES, Role.GAINS, Role.READS, Role.WRITES):
        for part in (
            part for part in slices if part.role is role and np.isin(unit[part.channels], units).all()
        ):
            squares = _row_sums(part, np.square(node.weights[part.weight], dtype=np.float64))
            if role is Role.READS:
                shares = squares * energy[place(part.channels)]
                np.add.at(scores, unit[part.channels], shares / (shares.mean() or 1))
                energy = np.zeros_like(energy)
            elif role is Role.WRITES:
                energy = energy + per_unit(part.channels, squares)
            else:
                energy = (energy if role is Role.SCALES else energy > 0) * per_unit(part.channels, squares)
    energy = energy[place(channels[node.output])] + value_at_zero(node) ** 2
    # Only sizes within one tensor are compared, and a deep chain of products would overflow.
    energies[node.output] = energy / (energy.mean() or 1)


def by_taylor(dependencies: Dependencies, batches: Iterable[Batch], rng: np.random.Generator) -> np.ndarray:
    """Score a unit by how far the outputs would move without it, to second order. No labels are needed.

    With a gate on each unit, that is the Fisher information of the gate (Theis et al., 2018; Molchanov et
    al., 2019). A gate's gradient is the sum of weight times gradient over the weights that read the unit.
    """
    graph = dependencies.graph
    model = build_model(split_strides(to_logits(graph)), to_train=False)
    activations, layers = output_activations(graph), {layer.name: layer for layer in model.layers}
    readers = [
        (operator, part) for operator, part in _readers(dependencies) if traceable(operator.name) in layers
    ]
    kernels = [
        layers[traceable(o.name)].weights[list(o.weights).index(part.weight)].value for o, part in readers
    ]
    kernels = [tf.distribute.get_strategy().experimental_local_results(kernel)[0] for kernel in kernels]

    def saliencies(x: list[tf.Tensor], seed: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(kernels)
            outputs = enumerate(zip(call_flat(model, x), activations, strict=True))
            probes = [
                _probe(y, activation, seed + i) for i, (y, activation) in outputs if y.dtype.is_floating
            ]
        gradients = tape.gradient(probes, kernels, unconnected_gradients="zero")
        return [kernel * gradient for kernel, gradient in zip(kernels, gradients, strict=True)]

    scores = np.zeros(dependencies.size)
    if not readers:
        return scores
    specs = [tf.TensorSpec((None, *port.shape), port.real_dtype) for port in signature_of(graph).inputs]
    with running_on_data():
        traced = tf.function(saliencies, autograph=False).get_concrete_function(
            specs, tf.TensorSpec([2], "int64")
        )
    for batch in batches:
        gates = np.zeros(dependencies.size)
        with running_on_data():
            products = traced(batch.x, rng.integers(2**30, size=2))
        for (_, part), saliency in zip(readers, products, strict=True):
            gates += np.bincount(
                dependencies.unit[part.channels], _row_sums(part, saliency.numpy()), len(gates)
            )
        scores += gates**2
    return scores


def _probe(outputs: tf.Tensor, activation: str | None, seed: tf.Tensor) -> tf.Tensor:
    """Project the outputs on noise whose covariance is the curvature of the loss.

    The noise has mean 0, so the square of a batch's gradient estimates the sum of the examples' squares.
    """
    noise = tf.random.stateless_normal(tf.shape(outputs), seed)
    if activation == "softmax":
        chances = tf.nn.softmax(outputs / 2)
        noise *= tf.sqrt(chances)
        noise -= chances * tf.reduce_sum(noise, -1, keepdims=True)
    elif activation == "sigmoid":
        noise *= tf.sqrt(tf.sigmoid(outputs / 2) * tf.sigmoid(-outputs / 2))
    else:
        noise /= tf.math.reduce_std(outputs) + 1e-12
    positions = tf.cast(tf.size(outputs) // tf.shape(outputs)[0], "float32")
    return tf.reduce_sum(outputs * tf.stop_gradient(noise)) / tf.sqrt(positions)


def _readers(dependencies: Dependencies) -> Iterator[tuple[Operator, Slice]]:
    for operator, slices in dependencies.trace.slices.items():
        yield from ((operator, part) for part in slices.values() if part.role is Role.READS)


def _row_sums(part: Slice, weight: np.ndarray) -> np.ndarray:
    rows = part.rows(weight)
    return rows.sum(axis=tuple(range(1, rows.ndim)))
