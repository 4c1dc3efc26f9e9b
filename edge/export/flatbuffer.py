"""Rewriting the converter's file with the user's names, and without what no runtime reads."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge.measure import tflite
from edge.signature import Port, Signature

# Kernels read weights in place with vector loads.
_ALIGNMENT = 16


class _Builder(flatbuffers.Builder):
    """Stores equal vectors once. Each channel has an 8-byte zero point, and nearly all of them are 0."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.stored: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, vector: np.ndarray) -> int:
        if vector.dtype == np.uint8:
            self.Prep(_ALIGNMENT, len(vector))
            return super().CreateNumpyVector(vector)
        key = vector.dtype.str, vector.tobytes()
        if key not in self.stored:
            self.stored[key] = super().CreateNumpyVector(vector)
        return self.stored[key]


def repack(content: bytes, signature: Signature) -> bytes:
    model = tflite.unpack(content)
    model.description = b"kerasml"
    model.metadata = [entry for entry in model.metadata or [] if entry.name == b"min_runtime_version"]
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    for tensor in tensors:
        tensor.name = None
        if tensor.quantization and tensor.quantization.scale is None:
            tensor.quantization = None
    _drop_empty_buffers(model, [*tensors, *model.metadata])

    main, definition = model.subgraphs[0], schema.SignatureDefT()
    definition.signatureKey = b"serving_default"
    definition.inputs = _name(main, main.inputs, signature.inputs)
    definition.outputs = _name(main, main.outputs, signature.outputs)
    model.signatureDefs = [definition]

    builder = _Builder(len(content))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _drop_empty_buffers(model: schema.ModelT, users: list[Any]) -> None:
    """Point every activation at buffer 0, which the format keeps empty for that."""
    numbers: dict[int, int] = {}
    for user in users:
        data = model.buffers[user.buffer].data
        user.buffer = (
            0 if data is None or not len(data) else numbers.setdefault(user.buffer, len(numbers) + 1)
        )
    model.buffers = [schema.BufferT(), *(model.buffers[old] for old in numbers)]


def _name(graph: schema.SubGraphT, tensors: np.ndarray, ports: tuple[Port, ...]) -> list[schema.TensorMapT]:
    entries = []
    for index, port in zip(tflite.indices(tensors), ports, strict=True):
        entry = schema.TensorMapT()
        entry.name = graph.tensors[index].name = port.name.encode()
        entry.tensorIndex = index
        entries.append(entry)
    return entries
