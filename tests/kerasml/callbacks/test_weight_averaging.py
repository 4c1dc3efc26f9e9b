import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

from kerasml.callbacks import StochasticWeightAveraging, recompute_batch_statistics
from tests.kerasml.trainer.cases import network, regression


def test_the_mean_of_the_chosen_epochs_with_new_statistics():
    x, y = regression()
    model = network(layers.BatchNormalization())
    model.compile(keras.optimizers.SGD(0.125), "mse")
    kernels, rates = [], []

    def note(epoch, logs):
        kernels.append(model.get_weights()[0])
        rates.append(float(model.optimizer.learning_rate))

    averaging = StochasticWeightAveraging(x, start_from_epoch=1, period=2, learning_rate=0.25, batch_size=8)
    model.fit(
        x, y, epochs=6, callbacks=[averaging, keras.callbacks.LambdaCallback(on_epoch_end=note)], verbose=0
    )
    assert rates == [0.125] + [0.25] * 5 and float(model.optimizer.learning_rate) == 0.125
    np.testing.assert_allclose(model.get_weights()[0], np.mean(kernels[1::2], axis=0), atol=1e-6)
    hidden = model.layers[0](x).numpy()
    np.testing.assert_allclose(model.layers[1].moving_mean, hidden.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(model.layers[1].moving_variance, hidden.var(axis=0), atol=1e-6)


def test_averaging_removes_the_noise_of_sgd():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(64, 8))
    y = x.sum(axis=1) + generator.normal(size=64)
    optimum = np.linalg.lstsq(x, y)[0]

    def distance(callbacks):
        model = keras.Sequential([keras.Input((8,)), layers.Dense(1, use_bias=False)])
        model.compile(keras.optimizers.SGD(0.1), "mse", steps_per_execution=16)
        data = np.concatenate([generator.permutation(64) for _ in range(40)])
        kwargs = {"batch_size": 4, "epochs": 40, "steps_per_epoch": 16, "shuffle": False, "verbose": 0}
        model.fit(x[data], y[data], callbacks=callbacks, **kwargs)
        return np.linalg.norm(model.get_weights()[0][:, 0] - optimum)

    assert distance([StochasticWeightAveraging(start_from_epoch=5)]) < distance([]) / 2


@settings(max_examples=6)
@given(st.integers(2, 30), st.integers(1, 9), st.sampled_from([1, -1]), st.booleans())
def test_statistics_are_those_of_the_whole_set_without_dropout(examples, batch_size, axis, renorm):
    x = (1000 + np.random.default_rng(examples).normal(size=(examples, 2, 3))).astype("float32")
    normalizer, frozen = (
        layers.BatchNormalization(axis, renorm=renorm),
        layers.BatchNormalization(trainable=False),
    )
    model = keras.Sequential(
        [keras.Input((2, 3)), layers.Dropout(0.5), keras.Sequential([normalizer]), frozen]
    )
    recompute_batch_statistics(model, x, batch_size=batch_size)
    others = (0, 2) if axis == 1 else (0, 1)
    np.testing.assert_allclose(normalizer.moving_mean, x.mean(others, dtype=float), rtol=1e-6)
    np.testing.assert_allclose(normalizer.moving_variance, x.var(others, dtype=float), rtol=1e-5)
    assert not frozen.moving_mean.numpy().any() and "call" not in vars(normalizer)


def test_a_later_normalizer_sees_normalized_inputs_and_padding_is_left_out():
    first, second = layers.BatchNormalization(epsilon=1e-7), layers.BatchNormalization()
    model = keras.Sequential([keras.Input((3, 1)), layers.Masking(), first, second])
    recompute_batch_statistics(model, np.array([[[10.0], [30.0], [0.0]]]))
    statistics = [weight.numpy().item() for weight in model.non_trainable_weights]
    assert statistics == pytest.approx([20, 100, 0, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({}, "recompute the statistics of batch_normalization"),
        ({"x": regression()[0], "start_from_epoch": 2}, "below the 2 epochs"),
        ({"x": regression()[0], "learning_rate": 0.1}, "with a schedule"),
    ],
)
def test_a_fit_that_cannot_be_averaged_is_refused_before_its_first_step(kwargs, message):
    model = network(layers.BatchNormalization())
    model.compile(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 9)), "mse")
    with pytest.raises(ValueError, match=message):
        model.fit(*regression(), epochs=2, callbacks=[StochasticWeightAveraging(**kwargs)], verbose=0)
    assert int(model.optimizer.iterations) == 0
