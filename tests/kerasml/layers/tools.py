"""Helpers for the layer tests."""

import warnings

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def randomize(layer):
    for seed, weight in enumerate(layer.trainable_weights):
        weight.assign(normal(*weight.shape, seed=seed + 1))


def gradient(function, source):
    """The gradient of the sum of `function()`, as an array."""
    with tf.GradientTape() as tape:
        tape.watch(source.value if isinstance(source, keras.Variable) else source)
        total = tf.reduce_sum(function())
    return tf.convert_to_tensor(tape.gradient(total, source)).numpy()


def finite_differences(function, point, step=1e-6):
    point = np.asarray(point, "float64")
    nudges = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [np.sum(function(point + nudge) - function(point - nudge)) / (2 * step) for nudge in nudges]
    return np.reshape(slopes, point.shape)


def export_int8(layers, x):
    """Convert with the stock converter and a free batch size; check the file's output; return its ops."""
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([row[None]] for row in x)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    with warnings.catch_warnings(action="ignore"):
        content = converter.convert()

    interpreter = Interpreter(model_content=content)
    assert {tensor["dtype"] for tensor in interpreter.get_tensor_details()} <= {np.int8, np.int32}
    names = [op["op_name"] for op in interpreter._get_ops_details()]
    (source,), (target,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(source["index"], x.shape)
    interpreter.allocate_tensors()
    scale, zero = source["quantization"]
    interpreter.set_tensor(source["index"], np.clip(np.round(x / scale + zero), -128, 127).astype("int8"))
    interpreter.invoke()
    scale, zero = target["quantization"]
    outputs = (interpreter.get_tensor(target["index"]).astype("float32") - zero) * scale
    np.testing.assert_allclose(outputs, model(x), atol=4 * scale)
    return names


def check_unfolds(layer, x, kinds):
    """`unfold` gives built, independent layers of `kinds` with the same output, and changes nothing."""
    expected, weights = np.array(layer(x)), layer.get_weights()
    plain = layer.unfold()
    assert [type(part) for part in plain] == kinds
    assert all(part.built for part in plain)
    assert plain[-1].name == layer.name
    np.testing.assert_allclose(keras.Sequential(plain)(x), expected, atol=1e-5)
    plain[0].set_weights([0 * weight for weight in plain[0].get_weights()])
    for before, after in zip(weights, layer.get_weights(), strict=True):
        np.testing.assert_array_equal(before, after)
