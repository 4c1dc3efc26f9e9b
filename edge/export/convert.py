"""`edge.convert`."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from edge.errors import InputError, VerificationError, check_number
from edge.export import verify
from edge.export.tflite import CALIBRATION_EXAMPLES, check_quantization, export
from edge.files import PathLike
from edge.graph import read_model
from edge.graph.ports import predictor, static_signature
from edge.load.data import Data
from edge.load.examples import sample
from edge.load.model import as_model
from edge.measure import scaling
from edge.measure.artifact import Artifact
from edge.measure.tasks import infer_tasks
from edge.passes.lower import lower
from edge.signature import Arrays, Signature
from edge.targets import target_named


def convert(
    model: keras.Model | PathLike,
    *,
    quantize: str | None = None,
    data: Any = None,
    target: str = "phone",
    input_shape: Sequence | None = None,
    tolerance: float | None = None,
    scale: float = 1.0,
    offset: float = 0.0,
    check_data: bool = True,
) -> Artifact:
    """Export a model to TFLite, and prove the file by running it.

    Args:
        model: A Functional or Sequential model, or the path of one. It is not changed.
        quantize: "none", "float16", "dynamic" or "int8". Default: "int8" for a microcontroller, else "none".
        data: Typical inputs. "int8" needs them; without them, the file is verified on random inputs.
        target: "phone", "host", "cortex-m4", "cortex-m55" or "micro".
        input_shape: Fixes free dimensions: a shape without the batch axis, or one for each input.
        tolerance: The largest error to allow, as a share of each output's range.
        scale: The model is given `data * scale + offset`.
        offset: See `scale`.
        check_data: Whether to refuse data that is not scaled as in training.

    Raises:
        InputError: The model, the data or a setting cannot be used.
        VerificationError: The file does not match the model.
    """
    device = target_named(target)
    quantize = quantize or ("int8" if device.microcontroller else "none")
    check_quantization(quantize, device)
    if tolerance is not None:
        check_number("tolerance", tolerance, 0)
    if quantize == "int8" and data is None:
        raise InputError("int8 needs typical inputs, to measure each tensor's range. Give them with --data.")
    model = as_model(model)
    graph = read_model(model, input_shape)
    signature = static_signature(graph)
    lowered, predict = lower(graph), predictor(model, signature)

    source = (
        Data(_random_inputs(signature), signature) if data is None else Data(data, signature, scale, offset)
    )
    examples = sample(source, CALIBRATION_EXAMPLES + verify.EXAMPLES)
    # Calibration gets examples of its own, unless there are so few that it needs them all.
    held = min(verify.EXAMPLES, len(examples) // 2) if quantize == "int8" and len(examples) >= 200 else 0
    few = examples.head(held or verify.EXAMPLES).taught(predict).load()
    tasks, notes = infer_tasks(signature, few), []
    if data is None:
        notes.append("The file was verified on random inputs. Give --data to verify it on real ones.")
    elif check_data:
        if evidence := scaling.wrong_scaling(source, few, predict, tasks, graph):
            raise InputError(f"{evidence} {scaling.OVERRIDE}")
        notes += filter(
            None, [scaling.near_chance(source, few, tasks), scaling.saturated(source, few, tasks)]
        )

    artifact = export(lowered, quantize, device, examples[held:])
    artifact.notes += notes
    if (precision := verify.precision_of(graph, quantize)) != quantize:
        artifact.notes.append("The model computes in half precision, and the file in float32.")
    artifact.checks = verify.verify(artifact, few, tasks, precision, tolerance)
    if failed := [check for check in artifact.checks if not check.passed]:
        remedy = "a higher precision with --quantize, or " if quantize != "none" else ""
        raise VerificationError(
            f"The file does not match the model on the output {failed[0]}. "
            f"Try {remedy}--tolerance if that error is acceptable."
        )
    return artifact


def _random_inputs(signature: Signature) -> Arrays:
    """Values from 0 to 1 suit most models, and 0 and 1 are valid as indices."""
    rng = np.random.default_rng(0)
    count = int(np.clip(signature.batch_size, 8, 100))
    draws = [(port, rng.random((count, *port.shape), "float32")) for port in signature.inputs]
    return [draw if port.real_dtype.kind == "f" else draw.round() for port, draw in draws]
