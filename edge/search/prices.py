"""What a pruning step tries to save: each price gives a node's share of some resource."""

from collections.abc import Callable

from edge.graph import Graph, Node
from edge.graph.costs import graph_cost, node_cost
from edge.targets import Target

Price = Callable[[Node], float]


def total(price: Price, graph: Graph) -> float:
    return sum(map(price, graph.nodes))


def time_and_bytes(reference: Graph, target: Target) -> Price:
    """The two weigh the same, each as a share of the reference's."""
    cost, parameters = graph_cost(reference, target) or 1, reference.parameters or 1
    return lambda node: node_cost(node, target) / cost + _parameters(node) / parameters


def of_resource(resource: str, reference: Graph, target: Target) -> Price:
    if resource == "flash":
        return _parameters
    if resource == "latency":
        return lambda node: node_cost(node, target)
    # Only the peak of RAM counts, so the layers near it must give way first.
    peak = max(map(_activations, reference.nodes))
    return lambda node: max(_activations(node) - peak / 2, 0) + 1e-3 * _activations(node)


def _parameters(node: Node) -> float:
    return sum(weight.size for weight in node.weights.values())


def _activations(node: Node) -> float:
    return sum(value.size for value in (*node.inputs, *node.outputs))
