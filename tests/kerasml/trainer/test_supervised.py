"""`Trainer(model)` against stock Keras."""

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from keras import layers

import kerasml
from tests.kerasml.trainer.cases import assert_same_weights, network, regression


def pair(make, optimizer="adam", **kwargs):
    stock, trainer = make(), kerasml.Trainer(make())
    trainer.model.set_weights(stock.get_weights())
    stock.compile(optimizer, **kwargs)
    trainer.compile(optimizer, **kwargs)
    return stock, trainer


def assert_same_fit(stock, trainer, *data, **kwargs):
    expected, actual = (m.fit(*data, shuffle=False, verbose=0, **kwargs).history for m in (stock, trainer))
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, err_msg=name)
    assert_same_weights(stock, trainer.model)


def test_fit_evaluate_and_predict_equal_stock_keras():
    x, y = regression()
    weights = np.linspace(0, 2, len(x))
    stock, trainer = pair(
        lambda: network(layers.BatchNormalization(), kernel_regularizer="l2", activity_regularizer="l1"),
        loss="mse",
        metrics=["mae"],
        weighted_metrics=["mse"],
    )
    assert_same_fit(stock, trainer, x, y, sample_weight=weights, batch_size=8, epochs=3, validation_split=0.2)
    assert trainer.uses_xla
    np.testing.assert_allclose(trainer.evaluate(x, y, verbose=0), stock.evaluate(x, y, verbose=0), rtol=1e-4)
    np.testing.assert_allclose(trainer.predict(x, 5, verbose=0), stock.predict(x, verbose=0), atol=1e-4)
    np.testing.assert_allclose(trainer.predict_on_batch(x), stock.predict_on_batch(x), atol=1e-4)
    assert trainer.predict(x, 5, steps=3, verbose=0).shape == (15, 2)
    unknown_length = tf.data.Dataset.from_tensor_slices(x).batch(5).filter(lambda _: True)
    np.testing.assert_allclose(trainer.predict(unknown_length, verbose=0), stock(x), atol=1e-4)


def test_named_inputs_and_outputs():
    def make():
        a, b = keras.Input((4,), name="a"), keras.Input((2,), name="b")
        hidden = layers.Concatenate()([a, b])
        return keras.Model({"a": a, "b": b}, [layers.Dense(2, name=n)(hidden) for n in ("up", "down")])

    x, y = regression(32)
    losses = {"up": "mse", "down": "mae"}
    stock, trainer = pair(make, loss=losses, loss_weights={"up": 2.0, "down": 0.5}, jit_compile=False)
    assert_same_fit(stock, trainer, {"a": x, "b": y}, {"up": y, "down": -y}, batch_size=8)
    assert [output.shape for output in trainer.predict({"a": x, "b": y}, verbose=0)] == [(32, 2)] * 2


def test_masks_and_class_weights():
    def make():
        embedding = layers.Embedding(5, 3, mask_zero=True)
        return keras.Sequential([keras.Input((6,), dtype="int32"), embedding, layers.Dense(5, "softmax")])

    tokens = np.random.default_rng(0).integers(0, 5, (20, 6))
    stock, trainer = pair(make, loss="sparse_categorical_crossentropy", metrics=["accuracy"])
    assert_same_fit(stock, trainer, tokens, tokens, batch_size=8)
    assert not trainer.uses_xla

    x, y = regression()
    stock, trainer = pair(lambda: network(outputs=1), loss="mse", run_eagerly=True)
    assert_same_fit(stock, trainer, x, (y[:, 0] > 0) * 1, class_weight={0: 1.0, 1: 5.0})


def test_sparse_inputs():
    x, y = regression()
    stock, trainer = pair(
        lambda: keras.Sequential([keras.Input((4,), sparse=True), layers.Dense(2)]), loss="mse"
    )
    assert_same_fit(stock, trainer, scipy.sparse.csr_matrix(x), y, batch_size=8)


def test_an_absent_optional_input():
    class Join(keras.Layer):
        def call(self, a, b=None):
            return a if b is None else a + b

    def make():
        a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b", optional=True)
        return keras.Model({"a": a, "b": b}, layers.Dense(2)(Join()(a, b)))

    x, y = regression()
    stock, trainer = pair(make, loss="mse", jit_compile=False)
    assert_same_fit(stock, trainer, {"a": x, "b": None}, y)
    for model in (stock, trainer):
        model.fit((({"a": x, "b": None}, y) for _ in range(3)), shuffle=False, verbose=0)
    assert_same_weights(stock, trainer.model)


def test_single_batches():
    x, y = regression()
    stock, trainer = pair(network, loss="mse", metrics=["mae"], jit_compile=False)
    for rows in (slice(0, 9), slice(9, 12)):
        for method in ("train_on_batch", "test_on_batch"):
            expected = getattr(stock, method)(x[rows], y[rows])
            np.testing.assert_allclose(getattr(trainer, method)(x[rows], y[rows]), expected, rtol=1e-5)


def test_an_unbuilt_model_and_averaged_weights():
    def make():
        return keras.Sequential([layers.Dense(2, kernel_initializer="ones")])

    x, y = regression()
    stock, trainer = make(), kerasml.Trainer(make())
    for model in (stock, trainer):
        model.compile(keras.optimizers.SGD(use_ema=True), "mse", jit_compile=False)
    assert_same_fit(stock, trainer, x, y, batch_size=8)


def test_freezing_a_layer_between_fits_takes_effect():
    x, y = regression()
    trainer = kerasml.Trainer(network())
    trainer.compile("sgd", "mse", jit_compile=False)
    trainer.fit(x, y, verbose=0)
    trainer.model.layers[0].trainable = False
    before = trainer.model.get_weights()
    trainer.fit(x, y, verbose=0)
    moved = [bool((a != b).any()) for a, b in zip(before, trainer.model.get_weights(), strict=True)]
    assert moved == [False, False, True, True]


def test_the_progress_bar_counts_real_steps(capsys):
    trainer = kerasml.Trainer(network())
    trainer.compile("sgd", "mse", jit_compile=False, steps_per_execution=4)
    trainer.fit(*regression(), batch_size=8, validation_data=regression())
    printed = capsys.readouterr().out
    assert "5/5" in printed and "8/5" not in printed and "val_loss" in printed


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return {}


def compiled(**kwargs):
    trainer = kerasml.Trainer(network())
    trainer.compile(**{"loss": "mse", "run_eagerly": True, **kwargs})
    return trainer


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: kerasml.Trainer("model.keras"), "model='model.keras'"),
        (lambda: kerasml.Trainer(OwnStep()), "train_step"),
        (lambda: kerasml.Trainer(network()).fit(*regression()), "Call `compile`"),
        (lambda: compiled(steps_per_execution=0), "steps_per_execution=0"),
        (lambda: compiled(jit_compile="yes"), "jit_compile='yes'"),
        (lambda: compiled(critic_optimizer="adam"), "critic_optimizer"),
        (lambda: compiled(loss=None).fit(*regression()), "There is no loss"),
        (lambda: compiled().fit(*regression(0)), "at least one example"),
        (lambda: compiled().fit(*regression(), batch_size=0), "batch_size=0"),
        (
            lambda: compiled().evaluate(tf.data.Dataset.from_tensors(regression()).filter(lambda *_: False)),
            "empty",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()
