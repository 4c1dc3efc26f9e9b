import keras
import numpy as np
import pytest
from keras import layers

import edge
import kerasml
from edge.graph import build_model, read_model
from edge.passes.lower import lower
from tests.edge.helpers import assert_same_function, chain, kinds, randomize


def lowered(model):
    return build_model(lower(read_model(model)))


@pytest.mark.parametrize("use_bias", [True, False])
@pytest.mark.parametrize(
    ("shape", "kind", "arguments"),
    [
        ((4,), layers.Dense, {"units": 6}),
        ((5, 4), layers.Conv1D, {"filters": 6, "kernel_size": 3, "padding": "causal"}),
        ((5, 5, 4), layers.Conv2D, {"filters": 6, "kernel_size": 3, "groups": 2}),
        ((5, 5, 4), layers.DepthwiseConv2D, {"kernel_size": 3, "depth_multiplier": 2}),
        ((5, 4), layers.SeparableConv1D, {"filters": 6, "kernel_size": 3}),
        ((5, 5, 4), layers.Conv2DTranspose, {"filters": 4, "kernel_size": 3, "strides": 2}),
    ],
)
def test_batch_normalization_folds(shape, kind, arguments, use_bias):
    normalization = layers.BatchNormalization(scale=use_bias, center=not use_bias, epsilon=0.1)
    model = chain(
        shape, kind(**arguments, use_bias=use_bias), layers.Dropout(0.5), normalization, layers.ReLU(6)
    )
    assert kinds(lowered(model)) == [kind.__name__]
    assert_same_function(model, lowered(model))


def test_nothing_folds_where_it_would_change_the_result():
    inputs = keras.Input((4, 4))
    shared, read_twice = layers.Dense(4), layers.Dense(4)(inputs)
    outputs = [
        layers.BatchNormalization()(layers.Dense(4, activation="relu")(inputs)),
        layers.BatchNormalization(axis=1)(layers.Dense(4)(inputs)),
        layers.BatchNormalization()(read_twice) + read_twice,
        layers.BatchNormalization()(shared(shared(inputs))),
        layers.ReLU(negative_slope=0.1)(layers.Dense(4)(inputs)),
    ]
    model = randomize(keras.Model(inputs, outputs))
    assert sorted(kinds(lowered(model))) == sorted(kinds(model))
    assert_same_function(model, lowered(model))


def test_training_only_layers_go_even_when_nested():
    augment = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.2), layers.GaussianNoise(1)])
    model = chain((6, 6, 3), augment, layers.RandomCrop(4, 4), layers.SpatialDropout2D(0.5), layers.Dense(2))
    assert kinds(lowered(model)) == ["RandomCrop", "Dense"]  # The crop changes the shape at inference too.
    assert_same_function(model, lowered(model))


def test_weight_and_spectral_normalization_fold_away():
    model = chain(
        (6, 3),
        kerasml.layers.WeightNormalization(layers.Conv1D(4, 3)),
        layers.BatchNormalization(),
        kerasml.layers.SpectralNormalization(layers.Dense(5)),
        kerasml.layers.GradientReversal(),
    )
    assert kinds(lowered(model)) == ["Conv1D", "Dense"]
    assert_same_function(model, lowered(model))


def test_mixed_precision_becomes_float32():
    model = chain(
        (4,), layers.Dense(4, dtype="mixed_float16"), layers.Activation("tanh", dtype="mixed_bfloat16")
    )
    x = np.ones((1, 4), "float32")
    kernel, bias = model.get_weights()
    np.testing.assert_allclose(lowered(model)(x), np.tanh(x @ kernel + bias), atol=1e-6)


def test_a_model_that_is_random_at_inference_is_refused():
    inputs = keras.Input((4,))
    with pytest.raises(edge.InputError, match="training=True"):
        lowered(keras.Model(inputs, layers.Dropout(0.5)(inputs, training=True)))
