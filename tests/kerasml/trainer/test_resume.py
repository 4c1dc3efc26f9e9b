"""An interrupted run ends bit for bit as the uninterrupted one does."""

import warnings

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import kerasml
from tests.kerasml.trainer.cases import adversaries, assert_same_weights, network, regression

X, Y = regression()
ARRAYS = {"x": X, "y": Y, "batch_size": 8, "epochs": 3, "verbose": 0}


def gan(seed=1):
    keras.utils.set_random_seed(seed)
    trainer = adversaries(layers.Dropout(0.3), layers.BatchNormalization())
    trainer.compile(0.01, jit_compile=False)
    return trainer


def supervised(seed=1, **kwargs):
    keras.utils.set_random_seed(seed)
    trainer = kerasml.Trainer(network(layers.Dropout(0.3), **kwargs))
    trainer.compile(keras.optimizers.Adam(0.01), "mse", metrics=["mae"], jit_compile=False)
    return trainer


def load(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        return keras.saving.load_model(path)


class Crash(keras.callbacks.Callback):
    def __init__(self, after_steps):
        super().__init__()
        self.left = after_steps

    def on_train_batch_begin(self, batch, logs=None):
        self.left -= 1
        if self.left < 0:
            raise InterruptedError


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder, trainer = tmp_path_factory.mktemp("run"), gan()
    whole = keras.callbacks.ModelCheckpoint(folder / "{epoch}.keras")
    weights = keras.callbacks.ModelCheckpoint(folder / "{epoch}.weights.h5", save_weights_only=True)
    return trainer, trainer.fit(**ARRAYS, callbacks=[whole, weights]).history, folder


def test_from_a_keras_checkpoint(uninterrupted):
    expected, logs, folder = uninterrupted
    resumed = load(folder / "1.keras")
    assert resumed.fit(**ARRAYS, initial_epoch=1).history == {name: logs[name][1:] for name in logs}
    assert_same_weights(resumed, expected, 0)


def test_from_saved_weights_and_not_from_the_networks_alone(uninterrupted):
    expected, _, folder = uninterrupted
    resumed, control = gan(seed=2), gan()
    resumed.load_weights(folder / "2.weights.h5")
    control.set_weights(resumed.get_weights())
    resumed.fit(**ARRAYS | {"epochs": 1})
    control.fit(**ARRAYS | {"epochs": 1})
    assert_same_weights(resumed, expected, 0)
    with pytest.raises(AssertionError):
        assert_same_weights(control, expected, 1e-3)


@pytest.mark.parametrize(("save_freq", "crashes"), [("epoch", [7]), (1, [7, 1, 2]), (2, [3])])
def test_backup_and_restore(uninterrupted, tmp_path, save_freq, crashes):
    expected, logs, _ = uninterrupted
    trainer = gan()
    for steps in crashes:
        with pytest.raises(InterruptedError):
            trainer.fit(
                **ARRAYS, callbacks=[keras.callbacks.BackupAndRestore(tmp_path, save_freq), Crash(steps)]
            )
    trainer = gan(seed=2)
    history = trainer.fit(**ARRAYS, callbacks=[keras.callbacks.BackupAndRestore(tmp_path, save_freq)])
    assert_same_weights(trainer, expected, 0)
    assert history.history == {name: logs[name][history.epoch[0] :] for name in logs}
    assert trainer.fit(**ARRAYS).epoch == [0, 1, 2]


@pytest.mark.parametrize("steps", [None, 3])
def test_a_seeded_dataset_goes_on_from_the_same_batch(tmp_path, steps):
    def fit(trainer, **kwargs):
        keras.utils.set_random_seed(3)
        data = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(50, seed=1).batch(8)
        trainer.fit(data.repeat() if steps else data, epochs=4, steps_per_epoch=steps, verbose=0, **kwargs)
        return trainer

    expected = fit(supervised(), callbacks=[keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")])
    assert_same_weights(fit(load(tmp_path / "2.keras"), initial_epoch=2), expected, 0)


def test_the_loss_scale_is_restored(tmp_path):
    trainer = supervised(dtype="mixed_float16")
    trainer.fit(X, Y * 100, batch_size=8, verbose=0)
    trainer.save(tmp_path / "a.keras")
    resumed = load(tmp_path / "a.keras")
    assert float(resumed.optimizer.dynamic_scale) == float(trainer.optimizer.dynamic_scale) < 2**15
    for model in (trainer, resumed):
        model.fit(**ARRAYS)
    assert_same_weights(resumed, trainer, 0)


def test_saving_before_training_and_loading_uncompiled(tmp_path):
    trainer = supervised()
    trainer.save(tmp_path / "a.keras")
    assert load(tmp_path / "a.keras").evaluate(X, Y, verbose=0) == trainer.evaluate(X, Y, verbose=0)
    bare = keras.saving.load_model(tmp_path / "a.keras", compile=False)
    np.testing.assert_array_equal(bare.predict(X, verbose=0), trainer.predict(X, verbose=0))


def test_a_later_format_is_refused(tmp_path):
    trainer, path = supervised(), tmp_path / "a.weights.h5"
    trainer.save_weights(path)
    with h5py.File(path, "r+") as file:
        file["vars/version"][()] = 2
    with pytest.raises(ValueError, match="Received: format 2"):
        trainer.load_weights(path)


def assert_reloads_whole(trainer, path):
    trainer.fit(**ARRAYS)
    trainer.save(path)
    resumed = load(path)
    for model in (trainer, resumed):
        model.fit(**ARRAYS)
    assert int(resumed.optimizer.iterations) == int(trainer.optimizer.iterations) > 15
    assert_same_weights(resumed, trainer, 0)
    return resumed


@pytest.mark.parametrize("wrap", [lambda same: same, kerasml.optimizers.Lookahead], ids=["same", "wrapped"])
def test_an_optimizer_that_the_network_was_compiled_with(tmp_path, wrap):
    model = network()
    model.compile("adam", "mse")
    trainer = kerasml.Trainer(model)
    trainer.compile(wrap(model.optimizer), "mse", jit_compile=False)
    resumed = assert_reloads_whole(trainer, tmp_path / "a.keras")
    assert int(resumed.model.optimizer.iterations) == 30


def test_a_network_s_unused_optimizer_raises_no_warning(tmp_path):
    trainer = supervised()
    trainer.model.compile("adam", "mse")
    assert_reloads_whole(trainer, tmp_path / "a.keras")


def test_weights_saved_with_a_frozen_layer_can_be_fine_tuned_whole(tmp_path):
    frozen, whole = supervised(), supervised()
    frozen.model.layers[0].trainable = False
    frozen.save_weights(tmp_path / "a.weights.h5")
    with pytest.warns(UserWarning, match="Skipping variable loading"):
        whole.load_weights(tmp_path / "a.weights.h5")
    whole.fit(**ARRAYS)
    assert (whole.get_weights()[0] != frozen.get_weights()[0]).all()


def test_an_optimizer_whose_layer_was_frozen_later(tmp_path):
    trainer = supervised()
    trainer.fit(**ARRAYS)
    trainer.model.layers[0].trainable = False
    assert_reloads_whole(trainer, tmp_path / "a.keras")


@keras.saving.register_keras_serializable(package="tests")
class TwoHeads(kerasml.Trainer):
    def __init__(self, model, other, **kwargs):
        super().__init__(model, **kwargs)
        self.other = other

    def compute_losses(self, x, y, sample_weight, training):
        return [(self.model(x) - y) ** 2, (self.other(x) + y) ** 2]


@pytest.mark.parametrize("kind", ["sequential", "functional", "one graph", "backbone"])
def test_a_layer_that_two_networks_share(tmp_path, kind):
    shared, inputs = layers.Dense(3, "tanh"), keras.Input((4,))
    if kind == "backbone":
        shared = keras.Model(inputs, shared(inputs))

    def head(scale):
        if kind == "sequential":
            return keras.Sequential([keras.Input((4,)), shared, layers.Dense(2)])
        own = inputs if kind == "one graph" else keras.Input((4,))
        return keras.Model(own, layers.Dense(2)(shared(own * scale) - shared(own)))

    trainer = TwoHeads(head(0.5), head(2.0))
    trainer.compile("adam", jit_compile=False)
    assert len(assert_reloads_whole(trainer, tmp_path / "a.keras").weights) == 6
