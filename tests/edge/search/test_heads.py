"""Every kind of output goes through the whole search."""

import keras
import numpy as np
import pytest
from keras import layers

import edge
from edge.search import descent

X = np.random.default_rng(0).normal(size=(1500, 4)).astype("float32")
CLASSES = X[:, :3].argmax(1)


@pytest.mark.parametrize(
    ("units", "activation", "loss", "y"),
    [
        (3, None, keras.losses.CategoricalCrossentropy(from_logits=True), np.eye(3)[CLASSES]),
        (1, None, keras.losses.BinaryCrossentropy(from_logits=True), X[:, 0] > 1),
        (2, "sigmoid", "binary_crossentropy", X[:, :2] > 0),
        (3, "sigmoid", "sparse_categorical_crossentropy", CLASSES),
    ],
)
def test_the_result_keeps_the_originals_form_of_output(units, activation, loss, y, monkeypatch):
    monkeypatch.setattr(descent, "_MOST_SHORT_TRIALS", 1)
    monkeypatch.setattr(descent, "_MOST_LONG_TRIALS", 0)
    model = keras.Sequential([keras.Input((4,)), layers.Dense(64, "relu"), layers.Dense(units, activation)])
    model.compile(keras.optimizers.Adam(0.01), loss, steps_per_execution=32)
    model.fit(X[:1000], y[:1000], epochs=6, verbose=0)
    data = {"data": (X[:1000], y[:1000]), "validation_data": (X[1000:], y[1000:])}
    result = edge.compress(model, **data, max_drop=4, target="micro", time_budget="1h", verbose=False)
    assert result.model.count_params() < 0.7 * model.count_params()
    expected = model(X[1000:]).numpy()
    assert np.mean((result.artifact.predict(X[1000:]) - expected) ** 2) < 0.05 * expected.var()
