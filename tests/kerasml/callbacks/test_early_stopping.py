import math
import time

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasml.callbacks import EarlyStopping
from tests.kerasml.trainer.cases import network, regression


def play(callback, **curves):
    """Feed the callback these logs, with the weight set to the epoch. Return the weight at the end."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.set_weights([np.full((1, 1), -1.0)])
    model.stop_training = False
    callback.set_model(model)
    callback.on_train_begin()
    for epoch, values in enumerate(zip(*curves.values(), strict=True)):
        model.set_weights([np.full((1, 1), epoch)])
        logs = {name: value for name, value in zip(curves, values, strict=True) if value is not None}
        callback.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    callback.on_train_end(logs)
    return model.get_weights()[0].item()


@settings(max_examples=30)
@given(
    st.lists(st.integers(-5, 5), min_size=1, max_size=9), st.integers(1, 3), st.sampled_from(["min", "max"])
)
def test_patience_equals_keras(values, patience, mode):
    ours = EarlyStopping(patience=patience, mode=mode)
    stock = keras.callbacks.EarlyStopping(patience=patience, mode=mode, restore_best_weights=True)
    assert play(ours, val_loss=values) == play(stock, val_loss=values)
    assert (ours.stopped_epoch or 0) == stock.stopped_epoch


def test_a_small_gain_does_not_renew_patience_but_is_kept():
    stopping = EarlyStopping(patience=2, min_delta=0.5)
    assert play(stopping, loss=[3, 2, 1.9, 1.8, 0]) == 3
    assert (stopping.reason, stopping.stopped_epoch, stopping.best) == ("patience", 3, 1.8)


def test_generalization_loss():
    stopping = EarlyStopping(generalization_loss=5)
    assert play(stopping, val_loss=[2, 1, 1.04, 1.06, 0]) == 1
    assert (stopping.reason, stopping.stopped_epoch) == ("generalization_loss", 3)


@pytest.mark.parametrize(("limit", "stopped_epoch"), [(1.9, 3), (2.1, None)])
def test_the_progress_quotient_waits_while_training_is_fast(limit, stopped_epoch):
    # GL is 10 from the second epoch. P is 500 in the first strip, and 5 in the second.
    stopping = EarlyStopping(progress_quotient=limit, strip_length=2)
    play(stopping, loss=[4, 2, 1.01, 1], val_loss=[1, 1.1, 1.1, 1.1])
    assert stopping.stopped_epoch == stopped_epoch


def test_min_progress():
    stopping = EarlyStopping(min_progress=0.1, strip_length=2)
    play(stopping, loss=[4, 2, 1.0004, 1, 0.90009, 0.9, 0.1, 0.1])
    assert (stopping.reason, stopping.stopped_epoch) == ("min_progress", 5)


@pytest.mark.parametrize(("values", "kept"), [([2, 1, math.nan, 0], 1), ([math.inf, 0], -1)])
def test_a_loss_that_is_not_finite(values, kept):
    stopping = EarlyStopping()
    assert play(stopping, loss=values) == kept
    assert stopping.reason == "not finite"


def test_options_and_reuse():
    assert play(EarlyStopping(restore_best_weights=False), loss=[1, 2, 3]) == 2
    assert play(EarlyStopping(start_from_epoch=1), loss=[0, 2, 1, 3]) == 2
    stopping = EarlyStopping(patience=2)
    assert play(stopping, loss=[0] * 6, val_loss=[None, 5, None, 4, None, 6]) == 3
    assert play(stopping, loss=[9, 8, 9]) == 1


def fit(stopping, rate=0.01, **kwargs):
    model = network()
    model.compile(keras.optimizers.SGD(rate), "mse", metrics=["mae", "cosine_similarity"])
    model.fit(*regression(), batch_size=4, verbose=0, callbacks=[stopping], **{"epochs": 3, **kwargs})
    return model


def test_divergence_ends_within_the_epoch_with_finite_weights(capsys):
    model = fit(EarlyStopping(verbose=1), rate=1e12)
    assert int(model.optimizer.iterations) < 10
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert "Stopped in epoch 1: not finite. Restored the weights of the start." in capsys.readouterr().out
    assert not np.isfinite(fit(keras.callbacks.Callback(), rate=1e12).get_weights()[0]).all()


def test_the_time_limit_ends_an_epoch(monkeypatch):
    stopping = EarlyStopping(time_limit=3.5)
    monkeypatch.setattr("kerasml.callbacks.early_stopping.time", clock := type(time)("clock"))
    clock.monotonic = lambda: int(stopping.model.optimizer.iterations)
    assert int(fit(stopping).optimizer.iterations) == 4
    assert stopping.reason == "time_limit"


@pytest.mark.parametrize(("monitor", "choose"), [("val_mae", min), ("val_cosine_similarity", max)])
def test_the_metric_says_which_way_is_better(monitor, choose):
    stopping = EarlyStopping(monitor)
    model = fit(stopping, validation_split=0.3)
    assert stopping.best == choose(model.history.history[monitor])


def test_a_monitor_that_never_appears():
    with pytest.raises(ValueError, match="monitor='val_los'"):
        play(EarlyStopping("val_los"), val_loss=[1])
    with pytest.raises(ValueError, match="`mode`"):
        play(EarlyStopping("score"), score=[1])
    with pytest.warns(UserWarning, match="validation_data"):
        play(EarlyStopping("val_loss"), loss=[1])


@pytest.mark.parametrize(("monitor", "pick"), [("val_kind_accuracy", max), ("val_size_mae", min)])
def test_the_metric_of_one_output_among_several_says_which_is_best(monitor, pick):
    keras.utils.set_random_seed(0)
    inputs, x = keras.Input((1,)), np.linspace(-1, 1, 20)[:, None]
    outputs = {
        "kind": keras.layers.Dense(1, "sigmoid", name="kind"),
        "size": keras.layers.Dense(1, name="size"),
    }
    model = keras.Model(inputs, {name: layer(inputs) for name, layer in outputs.items()})
    model.set_weights([np.full(weight.shape, -0.3) for weight in model.weights])
    losses, metrics = {"kind": "binary_crossentropy", "size": "mse"}, {"kind": ["accuracy"], "size": ["mae"]}
    model.compile(keras.optimizers.SGD(0.5), losses, metrics=metrics)
    data, stopping = (x, {"kind": 1.0 * (x > 0), "size": x}), EarlyStopping(monitor)
    values = model.fit(*data, epochs=5, validation_data=data, callbacks=[stopping], verbose=0).history[
        monitor
    ]
    assert stopping.best == pick(values) != values[0]
