import keras
import numpy as np
import pytest
from keras import layers

import edge
from edge.graph import build_model, read_model
from edge.graph.activations import output_activations, to_logits
from tests.edge.helpers import assert_same_function, chain, inputs_for, kinds, randomize


def test_a_nested_model_called_twice_stays_shared():
    tower = keras.Sequential([keras.Input((4,)), layers.Dense(4, name="same"), layers.BatchNormalization()])
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    model = randomize(keras.Model([a, b], layers.Dense(2, name="same")(tower(a) * tower(b, training=False))))
    copy = build_model(read_model(model))
    assert copy.count_params() == model.count_params()
    assert sorted(kinds(copy)) == ["BatchNormalization", "Dense", "Dense"]
    assert_same_function(model, copy)


def test_a_frozen_backbone_stays_frozen_and_in_inference_mode():
    backbone = keras.Sequential([keras.Input((4,)), layers.Dense(4), layers.Dropout(0.9)])
    backbone.trainable = False
    inputs = keras.Input((4,))
    model = keras.Model(inputs, layers.Dense(2)(backbone(inputs, training=False)))
    copy, x = build_model(read_model(model)), inputs_for(model)
    assert len(copy.trainable_weights) == 2
    np.testing.assert_allclose(copy(x, training=True), model(x), atol=1e-6)


def test_adapted_statistics_are_copied_at_any_depth():
    class Standardize(keras.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.inner = layers.Normalization()

        def build(self, shape):
            self.inner.build(shape)

        def call(self, x):
            return self.inner(x)

    model = keras.Sequential([keras.Input((2,)), layers.Normalization(), Standardize()])
    for layer in (model.layers[0], model.layers[1].inner):
        layer.adapt(np.array([[0.0, 10.0], [4.0, 30.0]]))
    assert_same_function(model, build_model(read_model(model)))


def test_layers_with_several_inputs_and_outputs():
    inputs = keras.Input((5, 4))
    sequence, hidden, cell = layers.LSTM(4, return_sequences=True, return_state=True)(inputs)
    attended = layers.MultiHeadAttention(2, 3)(query=sequence, value=inputs)
    model = keras.Model(
        inputs, {"z": layers.LSTM(4)(attended, initial_state=[hidden, cell]), "a": attended[:, 1:3]}
    )
    assert_same_function(model, build_model(read_model(model)))


@pytest.mark.parametrize(
    ("head", "activation"),
    [
        (lambda: [layers.Dense(3, activation="softmax")], "softmax"),
        (lambda: [layers.Dense(3), layers.Softmax(), layers.Dropout(0.1)], "softmax"),
        (lambda: [layers.Dense(3), layers.Activation("sigmoid"), layers.Flatten()], "sigmoid"),
        (lambda: [layers.Dense(3)], None),
    ],
)
def test_logits_are_taken_before_the_head(head, activation):
    model = chain((4,), *head())
    graph, x = read_model(model), inputs_for(model)
    kernel, bias = model.get_weights()
    assert output_activations(graph) == [activation]
    np.testing.assert_allclose(build_model(to_logits(graph))(x), x @ kernel + bias, atol=1e-6)


def test_models_without_a_graph_are_refused():
    class Subclassed(keras.Model):
        def call(self, x):
            return x

    for model, message in [
        (Subclassed(), "subclassed"),
        (keras.Sequential([layers.Dense(1)]), "keras.Input"),
        (3, "Keras 3"),
    ]:
        with pytest.raises(edge.InputError, match=message):
            read_model(model)
