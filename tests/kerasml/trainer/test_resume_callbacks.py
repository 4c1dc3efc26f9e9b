"""Callbacks go on from where the interrupted run left them."""

import keras
import numpy as np
import pytest
from keras.callbacks import BackupAndRestore, ModelCheckpoint

from kerasml import callbacks
from tests.kerasml.trainer.cases import assert_same_weights
from tests.kerasml.trainer.test_resume import ARRAYS, Crash, X, Y, load, supervised

RUN = ARRAYS | {"epochs": 8}
STEPS = 5  # In an epoch.


class Score(keras.callbacks.Callback):
    """Logs a value that is lowest in epoch 1, and in epoch 4 is lower than just before."""

    def on_epoch_end(self, epoch, logs=None):
        logs["score"] = [5.0, 1.0, 4.0, 4.0, 2.0, 3.0, 3.0, 3.0][epoch]


def our_stopping():
    return [callbacks.EarlyStopping("score", mode="min", patience=4)]


def averaging():
    return [callbacks.StochasticWeightAveraging(start_from_epoch=1, learning_rate=0.05)]


def keras_callbacks():
    return [
        keras.callbacks.EarlyStopping("score", mode="min", patience=4, restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau("score", mode="min", patience=2, cooldown=2),
    ]


@pytest.mark.parametrize(("make", "last_epoch"), [(our_stopping, 5), (averaging, 7), (keras_callbacks, 5)])
def test_a_resumed_run_ends_as_the_whole_one(tmp_path, make, last_epoch):
    def check(trainer, history):
        assert history.epoch[-1] == last_epoch
        assert float(trainer.optimizer.learning_rate) == float(expected.optimizer.learning_rate)
        assert_same_weights(trainer, expected, 0)

    # The checkpoints come first in the list, so they would save before the others have seen the epoch.
    expected = supervised()
    expected.fit(**RUN, callbacks=[ModelCheckpoint(tmp_path / "{epoch}.keras"), Score(), *make()])
    resumed = load(tmp_path / "4.keras")
    check(resumed, resumed.fit(**RUN, initial_epoch=4, callbacks=[Score(), *make()]))

    trainer, folder = supervised(), tmp_path / "backup"
    with pytest.raises(InterruptedError):
        trainer.fit(**RUN, callbacks=[BackupAndRestore(folder, 3), Score(), *make(), Crash(3 * STEPS + 4)])
    check(resumed, resumed.fit(**RUN, callbacks=[BackupAndRestore(folder, 3), Score(), *make()]))


@pytest.fixture(scope="module")
def trainer():
    return supervised()


def test_the_best_checkpoint_and_the_monitor_s_records_survive(trainer, tmp_path):
    def run(monitor, *more):
        best = ModelCheckpoint(
            tmp_path / "{epoch}.weights.h5", "score", save_best_only=True, save_weights_only=True, mode="min"
        )
        trainer.fit(**RUN, callbacks=[BackupAndRestore(tmp_path / "backup"), Score(), best, monitor, *more])

    first, second = (callbacks.GradientMonitor(X, Y, period=2, verbose=0) for _ in range(2))
    with pytest.raises(InterruptedError):
        run(first, Crash(2 * STEPS))
    run(second)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.weights.h5", "2.weights.h5"]
    assert list(second.records) == [0, 2, 4, 6, 8] and second.records[0] == first.records[0]


class Tally(keras.callbacks.Callback):
    saved_attributes = ("epochs",)

    def on_train_begin(self, logs=None):
        self.epochs = {"seen": [], "total": np.zeros(2)}

    def on_epoch_end(self, epoch, logs=None):
        self.epochs["seen"].append(epoch)
        self.epochs["total"] += 1


@pytest.mark.parametrize(("initial_epoch", "seen"), [(2, [0, 1, 2]), (1, [1, 2])])
def test_a_save_after_an_interruption_has_the_state_for_that_epoch_only(
    trainer, tmp_path, initial_epoch, seen
):
    with pytest.raises(InterruptedError):
        trainer.fit(**ARRAYS, callbacks=[Tally(), Crash(2 * STEPS)])
    trainer.save_weights(tmp_path / "a.weights.h5")
    trainer.fit(**ARRAYS)
    trainer.load_weights(tmp_path / "a.weights.h5")
    trainer.fit(**ARRAYS, initial_epoch=initial_epoch, callbacks=[tally := Tally()])
    assert tally.epochs["seen"] == seen and tally.epochs["total"].tolist() == [len(seen)] * 2


def test_averaging_starts_later_when_the_run_is_made_longer(trainer):
    with pytest.raises(InterruptedError):
        early = callbacks.StochasticWeightAveraging(learning_rate=0.05)
        trainer.fit(**RUN, callbacks=[early, Crash(7 * STEPS)])
    late = callbacks.StochasticWeightAveraging(learning_rate=0.05)
    trainer.fit(**RUN | {"epochs": 12}, initial_epoch=7, callbacks=[late])
    assert (early.count, late.count) == (1, 3)
    assert float(trainer.optimizer.learning_rate) == pytest.approx(0.01)
