"""A flat, editable view of a Keras model, and what is known about each type of layer."""

from edge.graph import rules as _rules  # noqa: F401  (fills the registry)
from edge.graph.build import build_model
from edge.graph.flow import Flow, Role
from edge.graph.groups import Group, channel_groups
from edge.graph.read import read_model
from edge.graph.registry import Product, Rule, register
from edge.graph.structure import Graph, Node, Operator, Value

__all__ = [
    "Flow",
    "Graph",
    "Group",
    "Node",
    "Operator",
    "Product",
    "Role",
    "Rule",
    "Value",
    "build_model",
    "channel_groups",
    "read_model",
    "register",
]
