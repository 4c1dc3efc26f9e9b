"""Users' own layers, and Keras's layers whose config is not the whole of them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import edge
from edge.graph import build_model, read_model
from tests.edge.helpers import assert_same_function, chain, inputs_for


class Block(keras.Layer):
    def __init__(self, units):
        super().__init__()
        self.dense = layers.Dense(units)

    def call(self, x):
        return self.dense(x)


class Tower(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(4)

    def call(self, x):
        return self.dense(x)


def bend(x):
    return x * keras.ops.tanh(x)


@pytest.mark.parametrize(
    "make", [lambda: Block(4), Tower, lambda: layers.TimeDistributed(layers.Conv1D(4, 1, activation=bend))]
)
@pytest.mark.parametrize("trainable", [True, False])
def test_unregistered_code_without_a_config_is_copied(make, trainable):
    model = chain((2, 3, 4), make(), layers.Dense(16), layers.Dense(2))
    model.layers[0].trainable = trainable
    model.layers[-1].kernel.assign(model.layers[-1].kernel * (np.arange(16) % 2)[:, None])
    pruned = edge.prune_channels(model, 0.5)
    assert pruned.layers[1].units == 8
    assert_same_function(model, pruned)
    assert len(pruned.trainable_weights) == len(model.trainable_weights)
    assert not set(map(id, pruned.weights)) & set(map(id, model.weights))


def test_a_copy_that_would_compute_something_else_is_not_used():
    class Forgetful(keras.Layer):
        def __init__(self, gain=1, **kwargs):
            super().__init__(**kwargs)
            self.gain, self.dense = gain, layers.Dense(4)

        def call(self, x):
            return self.gain * self.dense(x)

        def get_config(self):
            return {"name": self.name}

    model = chain((4,), Forgetful(gain=3), layers.Dense(2))
    with pytest.raises(edge.InputError, match="get_config"):
        edge.prune_channels(model, 0.5)
    x = inputs_for(model)
    np.testing.assert_allclose(edge.convert(model).predict(x), model(x), atol=1e-5)


def test_an_adapted_vocabulary_survives():
    words = layers.TextVectorization(output_sequence_length=2)
    words.adapt(["a b c", "d"])
    model = keras.Sequential([keras.Input((1,), dtype="string"), words, layers.Embedding(6, 4)])
    assert_same_function(model, build_model(read_model(model)), tf.constant([["a d"], ["c z"]]))


def test_nested_lambdas_may_share_a_name():
    inner = keras.Sequential([layers.Lambda(lambda x: x + 1, name="same")])
    model = chain((4,), inner, layers.Lambda(lambda x: x * 2, name="same"))
    assert_same_function(model, build_model(read_model(model)))
    assert inner.layers[0].name == "same"


def test_a_nested_model_still_casts_its_input():
    inputs = keras.Input((4, 2), dtype="uint8")
    model = keras.Model(inputs, chain((4, 2), layers.Conv1D(2, 3))(inputs))
    assert_same_function(model, build_model(read_model(model)), np.arange(8, dtype="uint8").reshape(1, 4, 2))


@pytest.mark.filterwarnings("ignore:.*mask")
def test_a_mask_ends_where_it_did():
    steps = layers.TimeDistributed(layers.Dense(4))
    model = chain((3, 2), layers.Masking(), steps, layers.GlobalAveragePooling1D())
    x = inputs_for(model) * np.float32([[1], [1], [0]])
    assert_same_function(model, build_model(read_model(model)), x)
