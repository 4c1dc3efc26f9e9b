"""Each verdict on a real training run that was built to have that cause."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kerasml
from kerasml import diagnose


def waves(examples, seed, low=-3, high=3, noise=0.1):
    generator = np.random.default_rng(seed)
    x = generator.uniform(low, high, (examples, 1))
    return x, np.sin(2 * x) + noise * generator.normal(size=x.shape)


def train(widths, activation="tanh", optimizer=None, data=None, epochs=20, repeats=8):
    x, y = data or waves(256, 0)
    hidden = [keras.layers.Dense(width, activation) for width in widths]
    trainer = kerasml.Trainer(keras.Sequential([keras.Input(x.shape[1:]), *hidden, keras.layers.Dense(1)]))
    trainer.compile(optimizer or keras.optimizers.Adam(0.01), "mse", jit_compile=False)
    x, y = np.tile(x, (repeats, 1)), np.tile(y, (repeats, 1))
    return trainer.fit(x, y, epochs=epochs, validation_data=waves(256, 1), verbose=0)


@pytest.fixture(scope="module")
def good():
    keras.utils.set_random_seed(0)
    return train(
        [32, 32], optimizer=keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, 1280))
    )


def test_a_good_fit_and_data_mismatch(good, tmp_path):
    def verdict(x, y):
        errors = (good.model.predict(x, verbose=0) - y) ** 2
        return diagnose.losses(good, target_loss=0.03, deployment_loss=errors)

    assert verdict(*waves(256, 2)).verdict == "good fit"
    shifted = verdict(*waves(256, 2, low=3, high=6))
    assert shifted.causes == ("data mismatch",) and "deployment" in str(shifted)
    labels = [line.get_label() for line in shifted.plot(tmp_path / "losses.png").axes[0].lines]
    assert labels == ["training", "validation", "target", "deployment"]
    assert (tmp_path / "losses.png").read_bytes().startswith(b"\x89PNG")
    assert diagnose.losses(good).verdict == "undetermined"


def test_failed_optimization(good):
    deep = train([32] * 10, "sigmoid", keras.optimizers.SGD(0.01), epochs=8, repeats=2)
    assert diagnose.losses(deep, shallower=good).verdict == "failed optimization"
    assert diagnose.losses(deep, target_loss=0.03).verdict == "underfitting"
    diverged = train([8], "relu", keras.optimizers.SGD(100.0), epochs=2)
    assert diagnose.losses(diverged).causes == ("failed optimization",)


def test_model_bias():
    line, narrow = train([], epochs=8), train([1], epochs=12)
    result = diagnose.losses(narrow, target_loss=0.03, shallower=line)
    assert result.causes == ("model bias",) and "wider" in result.remedies[0]


def test_overfitting():
    memorized = train([32, 32], data=waves(5, 0), repeats=200)
    assert diagnose.losses(memorized, target_loss=0.03).causes == ("overfitting",)
    assert diagnose.losses(memorized).verdict == "overfitting"


def test_unfinished_training(good):
    losses = np.array(good.history["loss"])
    start = {"loss": losses[: np.argmax(losses < losses[0] / 2) + 1]}
    assert diagnose.losses(start, target_loss=0.03).verdict == "unfinished training"


def test_a_loss_that_rose_again_and_several_causes_at_once():
    result = diagnose.losses({"loss": [2, 0.5, 1, 1], "val_loss": [2, 2, 2, 2]}, deployment_loss=5)
    assert result.causes == ("failed optimization", "overfitting", "data mismatch")


def test_a_gap_that_chance_explains_is_no_mismatch():
    history = {"loss": [2, 1], "val_loss": [2, 1]}
    assert diagnose.losses(history, deployment_loss=[0, 0, 6]).causes == ()
    assert diagnose.losses(history, deployment_loss=[0, 0, 6] * 100).causes == ("data mismatch",)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.floats(1, 9), st.floats(1, 9)), min_size=1, max_size=9),
    st.floats(1, 9),
    st.floats(1, 9),
)
def test_the_units_of_the_loss_do_not_matter(epochs, target, deployment):
    def causes(scale):
        loss, val_loss = scale * np.array(epochs).T
        history = {"loss": loss, "val_loss": val_loss}
        return diagnose.losses(history, target_loss=scale * target, deployment_loss=scale * deployment).causes

    assert causes(1) == causes(1024)
    if max(*epochs[-1], deployment) <= target:
        assert causes(1) == ()


@pytest.mark.parametrize(
    ("history", "kwargs", "message"),
    [
        ({"accuracy": [1]}, {}, 'a "loss" for each epoch'),
        ({"loss": [1]}, {"deployment_loss": 2}, "val_loss"),
        ({"loss": [1]}, {"tolerance": 5}, "tolerance=5"),
    ],
)
def test_mistakes_are_named(history, kwargs, message):
    with pytest.raises(ValueError, match=message):
        diagnose.losses(history, **kwargs)
