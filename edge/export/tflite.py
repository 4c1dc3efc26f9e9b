"""Driving TensorFlow's converter."""

import re
from typing import Any

import keras
import tensorflow as tf

from edge import _private
from edge.errors import InputError, check_choice, summarize
from edge.export.flatbuffer import repack
from edge.graph import Graph, build_model
from edge.graph.ports import call_flat, signature_of
from edge.load.examples import Examples
from edge.measure import tflite
from edge.measure.artifact import Artifact
from edge.passes.inputs import retype_inputs
from edge.passes.lower import unroll
from edge.quiet import all_logs_off
from edge.targets import QUANTIZATIONS, Target

CALIBRATION_EXAMPLES = 500


def check_quantization(quantize: str, target: Target) -> None:
    check_choice("quantize", quantize, QUANTIZATIONS)
    if target.microcontroller and quantize in ("float16", "dynamic"):
        raise InputError(
            f"Microcontroller runtimes cannot run {quantize} models. Use int8 for {target.name}."
        )


def export(graph: Graph, quantize: str, target: Target, calibration: Examples | None = None) -> Artifact:
    """Convert a lowered graph to built-in ops with static shapes, for one example at a time."""
    graph = retype_inputs(unroll(graph)) if quantize == "int8" else graph
    model, signature = build_model(graph, to_train=False), signature_of(graph)
    _adjust_inner_layers(model, graph, quantize)
    specs = [tf.TensorSpec((1, *port.shape), port.real_dtype) for port in signature.inputs]
    try:
        with all_logs_off():
            function = tf.function(lambda *x: call_flat(model, x), autograph=False).get_concrete_function(
                *specs
            )
            if quantize == "int8":
                _check_no_loop(function)
            # With no object to track, the converter skips a SavedModel, which takes most of its time and
            # sorts the outputs by name.
            converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
            if quantize != "none":
                converter.optimizations = [tf.lite.Optimize.DEFAULT]
            if quantize == "float16":
                converter.target_spec.supported_types = [tf.float16]
            if quantize == "int8" and calibration is not None:
                examples = calibration[:CALIBRATION_EXAMPLES]
                converter.representative_dataset = lambda: (
                    [x.astype(port.real_dtype) for x, port in zip(batch.x, signature.inputs, strict=True)]
                    for batch in examples.batches(1)
                )
                converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
                converter.inference_input_type = converter.inference_output_type = tf.int8
                if target.microcontroller:  # Older TFLite Micro reads only the first scale, silently.
                    _private.per_tensor_dense(converter)
            content = converter.convert()
    except Exception as error:
        raise InputError(f"Cannot convert the model {graph.name!r}: {_explain(error, quantize)}") from error
    artifact = Artifact(repack(content, signature))
    if quantize == "int8":
        _check_integer(artifact, target)
    return artifact


def _adjust_inner_layers(model: keras.Model, graph: Graph, quantize: str) -> None:
    """Lowering edits configs, which do not reach the layers that a custom layer makes for itself."""
    kept = [operator.instance for operator in graph.operators if isinstance(operator.instance, keras.Layer)]
    users_own = {part for layer in kept for part in _private.sublayers(layer)}
    for layer in set(_private.sublayers(model)) - users_own:
        if layer.dtype_policy.name.startswith("mixed_"):
            layer.dtype_policy = "float32"
        if quantize == "int8" and isinstance(layer, keras.layers.RNN):
            layer.unroll = True


def _check_no_loop(function: Any) -> None:
    """Calibrating a loop kills the process."""
    definition = function.graph.as_graph_def()
    inner = (node for body in definition.library.function for node in body.node_def)
    for node in (*definition.node, *inner):
        if node.op in ("While", "StatelessWhile"):
            raise InputError(f"int8 cannot calibrate the loop at {node.name!r}")


def _explain(error: Exception, quantize: str) -> str:
    if missing := sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error)))):
        return f"TFLite has no built-in op for {', '.join(missing)}. Replace the layers that use it."
    if re.search("AssignVariableOp|RandomUniform|RandomStandardNormal", str(error)):
        return "a layer draws random numbers or keeps state at inference. Export a model without that layer."
    remedy = "Try --quantize none" if quantize != "none" else "Replace the layer that this comes from"
    cause = re.sub(r"^\S+ error: ", "", summarize(error))  # A position in TensorFlow's source.
    return f"{cause.rstrip('.')}. {remedy}."


def _check_integer(artifact: Artifact, target: Target) -> None:
    model = artifact.structure
    in_float = {
        tflite.op_name(model, operator)
        for graph in model.subgraphs
        for operator in graph.operators or []
        if any("float" in tflite.dtype_of(graph.tensors[i]) for i in tflite.indices(operator.outputs))
    }
    if in_float:
        names = ", ".join(sorted(in_float - {"DEQUANTIZE"} or in_float))
        if target.microcontroller:
            raise InputError(
                f"These ops have no int8 form: {names}. Replace their layers, or use --quantize none."
            )
        artifact.notes.append(f"These ops have no int8 form, and run in float: {names}.")
