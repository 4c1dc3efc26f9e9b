"""Small real data and models that the tests share. No test may change them."""

import keras
import numpy as np
import pytest
from keras import layers

import edge
from edge.demo import digits as load_digits


@pytest.fixture(scope="session")
def digits():
    return load_digits()


@pytest.fixture(scope="session")
def classifier(digits):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1), name="image"),
            layers.Conv2D(24, 3, use_bias=False),
            layers.BatchNormalization(momentum=0.8),
            layers.ReLU(),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Flatten(),
            layers.Dropout(0.2),
            layers.Dense(64, activation="relu"),
            layers.Dense(10, activation="softmax", name="digit"),
        ],
        name="digits",
    )
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", steps_per_execution=35)
    model.fit(*digits["train"], epochs=6, verbose=0)
    return model


@pytest.fixture(scope="session")
def int8(classifier, digits):
    return edge.convert(classifier, quantize="int8", data=digits["train"])


@pytest.fixture(scope="session")
def files(tmp_path_factory, classifier, int8, digits):
    """A folder with model.keras, model.tflite, and train, validation and test .npz files."""
    folder = tmp_path_factory.mktemp("inputs")
    classifier.save(folder / "model.keras")
    int8.save(folder / "model.tflite")
    for split, (x, y) in digits.items():
        np.savez(folder / f"{split}.npz", x=x, y=y)
    return folder
