"""Which batches are seen, how often callbacks are called, and when XLA is used."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops

import kerasml
from kerasml.trainer import pace
from tests.kerasml.trainer.cases import network, regression


class Counter(kerasml.Trainer):
    """Counts how often it sees each example, and notes the step at which it last did."""

    def build(self, input_shape):
        self.seen = self.add_weight((40,), "zeros", trainable=False)
        self.when = self.add_weight((40,), "zeros", trainable=False)
        self.free = self.add_weight((), "zeros")

    def compute_losses(self, x, y, sample_weight, training):
        hits = ops.sum(ops.one_hot(x, 40), axis=0)
        self.seen.assign_add(hits)
        self.when.assign(ops.where(hits > 0, ops.cast(self.optimizer.iterations, "float32"), self.when))
        return self.free * 1


@functools.cache
def _counter():
    counter = Counter()
    counter.compile("sgd", jit_compile=False)
    return counter


def counter(steps_per_execution=1):
    """One trainer for all cases, so that they share traces. 1 leaves the choice to it."""
    trainer = _counter()
    trainer.steps_per_execution = steps_per_execution
    if trainer.built:
        trainer.seen.assign(np.zeros(40))
    return trainer


def dataset(examples, batch_size):
    return tf.data.Dataset.range(examples).batch(batch_size)


SOURCES = {
    "array": lambda examples, size: {"x": np.arange(examples), "batch_size": size},
    "dataset": lambda examples, size: {"x": dataset(examples, size)},
    "unknown length": lambda examples, size: {"x": dataset(examples, size).filter(lambda _: True)},
}


@settings(max_examples=25)
@given(st.sampled_from(list(SOURCES)), st.integers(1, 40), st.integers(1, 7), st.integers(1, 9))
def test_every_example_is_seen_once_an_epoch(source, examples, batch_size, steps_per_execution):
    trainer = counter(steps_per_execution)
    trainer.fit(**SOURCES[source](examples, batch_size), epochs=2, verbose=0)
    assert trainer.seen.numpy().tolist() == [2] * examples + [0] * (40 - examples)


@settings(max_examples=15)
@given(st.integers(1, 6), st.integers(1, 9))
def test_steps_per_epoch_is_exact_and_the_stream_goes_on(steps, steps_per_execution):
    trainer = counter(steps_per_execution)
    trainer.fit(dataset(40, 2).repeat(), steps_per_epoch=steps, epochs=3, verbose=0)
    assert trainer.seen.numpy().tolist() == [1] * (6 * steps) + [0] * (40 - 6 * steps)


@pytest.mark.parametrize("source", SOURCES)
def test_data_that_ends_with_an_epoch_starts_again(source):
    trainer = counter(4)
    history = trainer.fit(**SOURCES[source](12, 2), steps_per_epoch=3, epochs=4, verbose=0)
    assert len(history.epoch) == 4
    assert trainer.seen.numpy()[:12].tolist() == [2] * 12


def test_data_that_runs_out_is_reported():
    with pytest.warns(UserWarning, match="after 6 of 9 steps"):
        counter().fit(dataset(12, 2), steps_per_epoch=9, verbose=0)
    trainer = counter()
    with pytest.warns(UserWarning, match="used up"):
        history = trainer.fit(((np.array([i]),) for i in range(2)), epochs=2, verbose=0)
    assert history.epoch == [0]


def test_a_py_dataset_hears_of_each_epoch():
    class Pairs(keras.utils.PyDataset):
        epochs = 0

        def __len__(self):
            return 5

        def __getitem__(self, index):
            return (np.array([index, index + 10 * (self.epochs + 1)]),)

        def on_epoch_end(self):
            self.epochs += 1

    trainer = counter(3)
    trainer.fit(Pairs(), epochs=2, verbose=0)
    assert trainer.seen.numpy()[:30].tolist() == [2] * 5 + [0] * 5 + ([1] * 5 + [0] * 5) * 2


def test_arrays_are_shuffled_afresh_each_epoch():
    trainer, orders = counter(), []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: orders.append(tuple(np.argsort(trainer.when)))
    )
    trainer.fit(np.arange(40), batch_size=1, epochs=2, callbacks=[note], verbose=0)
    trainer.fit(np.arange(40), batch_size=1, callbacks=[note], verbose=0)
    trainer.fit(np.arange(40), batch_size=1, shuffle=False, callbacks=[note], verbose=0)
    assert len(set(orders)) == 4 and orders[-1] == tuple(range(40))


class Calls(keras.callbacks.Callback):
    def __init__(self, every_batch):
        super().__init__()
        self.every_batch, self.begun, self.ended = every_batch, [], []

    def on_batch_begin(self, batch, logs=None):
        self.begun.append(batch)

    def on_batch_end(self, batch, logs=None):
        self.ended.append(batch)


@pytest.mark.parametrize(
    ("every_batch", "steps_per_execution", "begun", "ended"),
    [(True, 1, [*range(10)], [*range(10)]), (False, 1, [0, 1], [0, 9]), (True, 4, [0, 4, 8], [3, 7, 9])],
)
def test_how_often_callbacks_are_called(every_batch, steps_per_execution, begun, ended, monkeypatch):
    monkeypatch.setattr(pace, "EXECUTION_SECONDS", 1e6)
    calls = Calls(every_batch)
    counter(steps_per_execution).fit(dataset(20, 2), callbacks=[calls], verbose=0)
    assert (calls.begun, calls.ended) == (begun, ended)


def test_which_stock_callbacks_need_every_batch(tmp_path):
    stock = keras.callbacks
    patient = [stock.History(), stock.ProgbarLogger(), stock.EarlyStopping(), stock.ReduceLROnPlateau()]
    patient += [stock.ModelCheckpoint(tmp_path / "a.keras"), stock.BackupAndRestore(tmp_path)]
    patient += [stock.LambdaCallback(on_epoch_end=print), stock.LambdaCallback(on_test_batch_end=print)]
    eager = [stock.BackupAndRestore(tmp_path, save_freq=7), stock.LambdaCallback(on_train_batch_end=print)]
    assert not any(pace.needs_every_batch(callback, "train") for callback in patient)
    assert all(pace.needs_every_batch(callback, "train") for callback in eager)


def test_slow_steps_shorten_the_execution():
    speed = pace.Pace(None, [], "train", workers=False)
    speed.record(10, pace.EXECUTION_SECONDS / 4)
    assert speed.steps == 40
    speed.record(40, 100.0)
    assert speed.steps == 1


def numpy_identity(x):
    return x + 0 * tf.ensure_shape(tf.numpy_function(np.copy, [tf.stop_gradient(x)], x.dtype), x.shape)


def through_strings(x):
    return x + 0 * tf.strings.to_number(tf.strings.as_string(tf.stop_gradient(x)))


@pytest.mark.parametrize(
    ("middle", "jit_compile", "expected"),
    [
        (lambda: [layers.Dropout(0.1)], "auto", True),
        (lambda: [], False, False),
        (lambda: [layers.Reshape((4, 2)), layers.Conv1D(2, 3), layers.Flatten()], "auto", False),
        (lambda: [layers.Reshape((4, 2)), layers.Conv1D(2, 3), layers.Flatten()], True, True),
        (lambda: [layers.Lambda(numpy_identity, output_shape=(8,))], "auto", False),
        (lambda: [layers.Lambda(through_strings, output_shape=(8,))], "auto", False),
        (lambda: [layers.Lambda(lambda x: x + tf.random.normal(()), output_shape=(8,))], "auto", False),
    ],
)
def test_when_xla_is_used(middle, jit_compile, expected):
    trainer = kerasml.Trainer(network(*middle()))
    trainer.compile("sgd", "mse", jit_compile=jit_compile)
    assert np.isfinite(trainer.fit(*regression(8), verbose=0).history["loss"][0])
    assert trainer.uses_xla == expected


def test_sequences_of_varying_length_avoid_xla():
    trainer = kerasml.Trainer(keras.Sequential([keras.Input((None, 1)), layers.Dense(1)]))
    trainer.compile("sgd", "mse")
    data = tf.data.Dataset.range(1, 4).map(lambda length: (tf.ones((2, length, 1)),) * 2)
    trainer.fit(data, verbose=0)
    assert not trainer.uses_xla
    assert trainer.predict(data, verbose=0).row_lengths().numpy().tolist() == [1, 1, 2, 2, 3, 3]


def test_choosing_xla_does_not_turn_a_bad_label_into_nan():
    trainer, x = kerasml.Trainer(network()), regression(3)[0]
    trainer.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    before = trainer.get_weights()
    for train in (trainer.fit, trainer.train_on_batch):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Expected labels from 0 to 1"):
            train(x, np.array([0, 1, 2]))
    assert trainer.uses_xla
    assert all((a == b).all() for a, b in zip(before, trainer.get_weights(), strict=True))
