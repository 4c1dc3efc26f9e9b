import keras
import numpy as np
import pytest
from keras import layers

import edge
from tests.edge.helpers import chain


def notes(model, x, y, **settings):
    return " ".join(edge.evaluate(model, (x, y), **settings)["notes"])


def test_right_data_raises_no_alarm(classifier, int8, digits):
    assert notes(classifier, *digits["test"]) == notes(int8, *digits["test"]) == ""


@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (lambda x: x * 255, "--scale 0.00392157"),
        (lambda x: x / 255, "--scale 255"),
        (lambda x: 16 * x - 8, "--scale 0.0625 --offset 0.5"),
    ],
)
def test_labels_reveal_the_right_scaling(classifier, digits, spoil, remedy):
    x, y = digits["test"]
    assert remedy in notes(classifier, spoil(x), y)


def test_the_remedy_works_and_includes_the_scale_already_given(classifier, digits):
    x, y = digits["test"]
    assert notes(classifier, x * 255, y, scale=1 / 255) == ""
    assert "--scale 1." in notes(classifier, x, y, scale=1 / 255)


def test_wrong_labels_show_as_chance(classifier, digits):
    x, y = digits["test"]
    assert "no better than chance" in notes(classifier, x, (y + 1) % 10)
    with pytest.raises(edge.InputError, match="no better than chance"):
        edge.compress(classifier, (x, (y + 1) % 10))


@pytest.mark.parametrize("factor", [255, 1 / 255])
def test_stored_statistics_reveal_it_without_labels(classifier, digits, factor):
    x = digits["test"][0] * factor
    with pytest.raises(edge.InputError, match=r"not scaled as in training.*batch_normalization"):
        edge.convert(classifier, quantize="int8", data=x)


def test_a_normalization_layer_counts_and_the_check_can_be_turned_off():
    x = np.random.default_rng(0).normal([1000, 5], [100, 1], (200, 2)).astype("float32")
    model = keras.Sequential([keras.Input((2,)), layers.Normalization(), layers.Dense(2)])
    model.layers[0].adapt(x)
    assert edge.convert(model, data=x).notes == []
    with pytest.raises(edge.InputError, match="--no-check-data"):
        edge.convert(model, data=x * 50)
    assert edge.convert(model, data=x * 50, check_data=False).checks[0].passed


def test_untrained_statistics_prove_nothing():
    model = keras.Sequential([keras.Input((2,)), layers.BatchNormalization(), layers.Dense(2)])
    assert edge.convert(model, data=np.random.default_rng(0).normal(500, 100, (50, 2))).notes == []


def test_a_saturated_classifier_is_caught_with_neither_labels_nor_statistics(digits):
    model = chain(
        (8, 8, 1),
        layers.Flatten(),
        layers.Dense(32, activation="relu"),
        layers.Dense(10, activation="softmax"),
    )
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(*digits["train"], epochs=3, verbose=0)
    x = digits["test"][0]
    assert edge.convert(model, data=x).notes == []
    assert "--scale 1/255" in edge.convert(model, data=x * 255).notes[0]


@pytest.mark.parametrize(("cases", "alarm"), [(2, False), (40, True)])
def test_missing_a_few_rare_cases_is_not_chance(cases, alarm):
    model = chain((1,), layers.Dense(1, activation="sigmoid"))
    model.set_weights([np.zeros((1, 1)), np.full(1, -3)])
    assert ("chance" in notes(model, np.ones((400, 1)), np.arange(400) < cases)) is alarm
