"""Giving inputs the types that int8 conversion needs."""

import keras

from edge import _private
from edge.graph import Graph, Node, Value
from edge.graph.structure import values_in

(_CAST,), (_NOT_EQUAL,) = _private.classes("ops.core", "Cast"), _private.classes("ops.numpy", "NotEqual")
_CASTING = (keras.layers.Rescaling, keras.layers.Normalization, _CAST)


def retype_inputs(graph: Graph) -> Graph:
    """The converter quantizes every float input and no other, so declare each by what it holds.

    Indices that were declared as floats would be rounded to 256 levels. Pixels that were declared as bytes
    would be cast by an op that runs in float.
    """
    retyped = {}
    for value in values_in(graph.inputs):
        readers = graph.readers[value]
        kinds = {node and node.operator.kind for node in readers}
        if "float" in value.dtype and kinds - {_NOT_EQUAL} == {keras.layers.Embedding}:
            retyped[value] = Value(value.shape, "int32")
        elif value.dtype in ("uint8", "int8") and readers and all(map(_casts_to_float, readers)):
            retyped[value] = Value(value.shape, "float32")
    return graph.rewrite({}, retyped)


def _casts_to_float(node: Node | None) -> bool:
    return node is not None and node.operator.kind in _CASTING and "float" in node.output.dtype
