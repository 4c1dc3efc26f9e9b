"""Reading the structure of a `.tflite` file."""

import math
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge.signature import Port, Signature


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name.isupper()}


_OPS, _TYPES = _names(schema.BuiltinOperator), _names(schema.TensorType)
_ACTIVATIONS = {"SOFTMAX": "softmax", "LOGISTIC": "sigmoid"}


def unpack(content: bytes) -> schema.ModelT:
    return schema.ModelT.InitFromPackedBuf(content, 0)


def op_name(model: schema.ModelT, operator: schema.OperatorT) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return text(code.customCode) or _OPS.get(number, f"OP_{number}")


def text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def indices(vector: np.ndarray | None) -> list[int]:
    """The entries of an optional vector of tensor numbers, without the -1 of an absent tensor."""
    return [] if vector is None else [int(index) for index in vector if index >= 0]


def shape_of(tensor: schema.TensorT) -> tuple[int, ...]:
    return tuple(indices(tensor.shape))


def dtype_of(tensor: schema.TensorT) -> str:
    return _TYPES.get(tensor.type, "unknown").lower()


def stored_bytes(model: schema.ModelT, tensor: schema.TensorT) -> int:
    """The size of a constant tensor's data, or 0 for an activation."""
    buffer = model.buffers[tensor.buffer]
    return buffer.size if buffer.data is None else len(buffer.data)


def tensor_bytes(tensor: schema.TensorT) -> int:
    bits = "".join(filter(str.isdigit, dtype_of(tensor)))
    return math.prod(shape_of(tensor)) * int(bits or 8) // 8


def signature_of(model: schema.ModelT) -> Signature:
    graph = model.subgraphs[0]
    definitions = [entry for entry in model.signatureDefs or [] if entry.subgraphIndex == 0]

    def ports(side: str) -> list[Port]:
        entries = [entry for d in definitions[:1] for entry in getattr(d, side) or []]
        # A tensor that is returned twice has two names.
        tensors = indices(getattr(graph, side))
        names = {i: iter([entry.name for entry in entries if entry.tensorIndex == i]) for i in tensors}
        return [_port(graph.tensors[i], next(names[i], None)) for i in tensors]

    activations = [_activation(model, index) for index in indices(graph.outputs)]
    outputs = (replace(port, activation=a) for port, a in zip(ports("outputs"), activations, strict=True))
    return Signature(tuple(ports("inputs")), tuple(outputs))


def _port(tensor: schema.TensorT, name: bytes | None) -> Port:
    port = Port(text(name or tensor.name), shape_of(tensor)[1:], dtype_of(tensor))
    steps = tensor.quantization
    if steps is None or steps.scale is None or not len(steps.scale) or "int" not in port.dtype:
        return port
    return replace(port, scale=float(steps.scale[0]), zero_point=int(steps.zeroPoint[0]))


def _activation(model: schema.ModelT, index: int) -> str | None:
    for operator in reversed(model.subgraphs[0].operators or []):
        if index in indices(operator.outputs):
            name = op_name(model, operator)
            if name not in ("QUANTIZE", "DEQUANTIZE", "RESHAPE"):
                return _ACTIVATIONS.get(name)
            index = operator.inputs[0]
    return None
