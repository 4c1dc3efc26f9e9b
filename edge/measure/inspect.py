"""What each layer of a model or op of a file costs."""

import math
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from edge.measure import tflite
from edge.measure.artifact import Artifact, as_artifact, is_tflite


class Step(NamedTuple):
    """One layer or op: its row in the table, the tensors that it reads, and the sizes of those it writes."""

    row: dict[str, Any]
    reads: list[Any]
    writes: dict[Any, int]


def inspect(model: Any) -> dict[str, Any]:
    """Describe a Keras model or a `.tflite` file, given as an object or a path, for one example.

    Returns:
        `layers`, each with its `parameters`, `macs` (None where unknown), `weight_bytes`, `output_bytes` and
        `live_bytes` (all activations that exist while it runs); their totals; and `peak_activation_bytes`.
    """
    return _file(as_artifact(model)) if is_tflite(model) else _keras(model)


def _summary(steps: list[Step], inputs: dict[Any, int], outputs: Iterable[Hashable]) -> dict[str, Any]:
    last_use = {tensor: number for number, step in enumerate(steps) for tensor in step.reads}
    last_use |= dict.fromkeys(outputs, len(steps))
    live = dict(inputs)
    for number, step in enumerate(steps):
        live |= step.writes
        step.row.update(output_bytes=sum(step.writes.values()), live_bytes=sum(live.values()))
        live = {tensor: size for tensor, size in live.items() if last_use.get(tensor, -1) > number}
    rows = [step.row for step in steps]
    totals = {key: sum(row[key] or 0 for row in rows) for key in ("parameters", "macs", "weight_bytes")}
    peak = max((row["live_bytes"] for row in rows), default=sum(inputs.values()))
    return totals | {"peak_activation_bytes": peak, "layers": rows}


def _keras(model: Any) -> dict[str, Any]:
    from edge.graph import read_model
    from edge.graph.costs import macs
    from edge.graph.ports import signature_of
    from edge.graph.structure import Value, values_in
    from edge.load.model import as_model

    def sizes(values: Iterable[Value]) -> dict[Value, int]:
        return {value: value.size * np.dtype(value.dtype.replace("string", "O")).itemsize for value in values}

    graph, steps = read_model(as_model(model)), []
    uncounted = set(graph.operators)
    for node in graph.nodes:
        weights = list(node.weights.values()) if node.operator in uncounted else []
        uncounted.discard(node.operator)
        row = {
            "name": node.operator.name,
            "type": node.operator.kind.__name__,
            "shape": list(node.output.shape[1:]),
            "dtype": node.output.dtype,
            "parameters": sum(weight.size for weight in weights),
            "macs": macs(node),
            "weight_bytes": sum(weight.nbytes for weight in weights),
        }
        steps.append(Step(row, node.inputs, sizes(node.outputs)))
    summary = _summary(steps, sizes(values_in(graph.inputs)), values_in(graph.outputs))
    return {"name": graph.name, "format": "keras"} | signature_of(graph).describe() | summary


def _file(artifact: Artifact) -> dict[str, Any]:
    model = artifact.structure
    graph, steps = model.subgraphs[0], []
    tensors = graph.tensors
    uncounted = {index for index, tensor in enumerate(tensors) if tflite.stored_bytes(model, tensor)}
    constants = set(uncounted)
    for number, operator in enumerate(graph.operators or []):
        kind = tflite.op_name(model, operator)
        reads, writes = tflite.indices(operator.inputs), tflite.indices(operator.outputs)
        stored = [tensors[index] for index in uncounted.intersection(reads)]
        uncounted.difference_update(reads)
        if kind == "DEQUANTIZE" and constants.issuperset(reads):  # Half-precision weights, unpacked once.
            constants.update(writes)
        output = tensors[(writes or reads)[0]] if writes or reads else tensors[0]
        row = {
            "name": str(number),
            "type": kind,
            "shape": list(tflite.shape_of(output)[0 if constants.issuperset(writes) else 1 :]),
            "dtype": tflite.dtype_of(output),
            "parameters": sum(math.prod(tflite.shape_of(tensor)) for tensor in stored if _is_weight(tensor)),
            "macs": _op_macs(
                kind, [tflite.shape_of(tensors[index]) for index in reads], tflite.shape_of(output)
            ),
            "weight_bytes": sum(tflite.stored_bytes(model, tensor) for tensor in stored),
        }
        steps.append(
            Step(row, reads, {i: tflite.tensor_bytes(tensors[i]) for i in writes if i not in constants})
        )
    inputs = {index: tflite.tensor_bytes(tensors[index]) for index in tflite.indices(graph.inputs)}
    header = {"name": artifact.name, "format": "tflite", "bytes": len(artifact.content)}
    return header | artifact.signature.describe() | _summary(steps, inputs, tflite.indices(graph.outputs))


def _is_weight(tensor: Any) -> bool:
    """Tell weights from constants such as shapes and axes, which are plain integers."""
    is_quantized = tensor.quantization is not None and tensor.quantization.scale is not None
    return is_quantized or "float" in tflite.dtype_of(tensor)


def _op_macs(kind: str, inputs: list[tuple[int, ...]], output: tuple[int, ...]) -> int | None:
    if kind in ("CONV_2D", "FULLY_CONNECTED"):
        return math.prod(output) * math.prod(inputs[1][1:])
    if kind in ("DEPTHWISE_CONV_2D", "CONV_3D"):
        return math.prod(output) * math.prod(inputs[1][:-1])
    if kind == "TRANSPOSE_CONV":
        return math.prod(inputs[2]) * math.prod(inputs[1][:-1])
    if kind == "BATCH_MATMUL":
        return math.prod(output) * math.prod(inputs[0][-2:]) // output[-2]
    return None if "LSTM" in kind or "RNN" in kind or kind in ("WHILE", "IF") else 0
