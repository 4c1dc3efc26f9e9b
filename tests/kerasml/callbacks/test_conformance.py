"""What every callback promises. A new one needs one line in `CASES`."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasml
from kerasml import callbacks
from kerasml.trainer.pace import needs_every_batch
from tests.kerasml.trainer.cases import network, regression

X, Y = regression(64)


def restored_the_best(callback, model):
    losses = model.history.history["val_loss"]
    assert callback.stopped_epoch < 5 and losses[-1] > min(losses)
    assert model.evaluate(X, -Y, batch_size=16, verbose=0) == pytest.approx(min(losses), rel=1e-3)


def averaged(callback, model):
    hidden = getattr(model, "model", model).layers[0](X).numpy().astype(float)
    assert callback.count == 2
    np.testing.assert_allclose(model.non_trainable_weights[1].numpy(), hidden.var(axis=0), rtol=0.01)


def found_a_rate(callback, model):
    assert 1e-3 < callback.diagnosis().learning_rate < 1
    assert int(model.optimizer.iterations) == 0 and float(model.optimizer.learning_rate) == 0.125


def measured(callback, model):
    assert callback.diagnosis().verdict == "healthy"
    assert all(0 < record.weight_gradient < 100 for record in callback.records[6])


CASES = {
    callbacks.EarlyStopping: (lambda: callbacks.EarlyStopping(patience=1), restored_the_best),
    callbacks.GradientMonitor: (lambda: callbacks.GradientMonitor(X, Y, period=6), measured),
    callbacks.LearningRateFinder: (lambda: callbacks.LearningRateFinder(1e-4), found_a_rate),
    callbacks.StochasticWeightAveraging: (lambda: callbacks.StochasticWeightAveraging(X), averaged),
}


def test_every_callback_is_a_case():
    assert {member for _, member in inspect.getmembers(callbacks, inspect.isclass)} == set(CASES)


@pytest.mark.parametrize("cls", CASES, ids=lambda cls: cls.__name__)
@pytest.mark.parametrize(
    ("wrap", "policy", "jit_compile"),
    [
        (False, "float32", False),
        (False, "mixed_float16", False),
        (False, "mixed_float16", True),
        (True, "mixed_float16", True),
    ],
    ids=["plain", "mixed", "mixed-xla", "trainer-mixed-xla"],
)
def test_works_in_fit(cls, wrap, policy, jit_compile):
    keras.config.set_dtype_policy(policy)
    try:
        model = network(keras.layers.BatchNormalization(momentum=0.5))
        model = kerasml.Trainer(model) if wrap else model
    finally:
        keras.config.set_dtype_policy("float32")
    optimizer = keras.optimizers.SGD(0.125)
    if policy == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=128.0)
    model.compile(optimizer, "mse", jit_compile=jit_compile)
    make, check = CASES[cls]
    callback = make()
    # Opposite targets make the validation loss rise.
    validation = (X, -Y) if cls is callbacks.EarlyStopping else None
    y = X[:, :2] * 3 if cls is callbacks.LearningRateFinder else Y
    model.fit(X, y, batch_size=16, epochs=6, validation_data=validation, callbacks=[callback], verbose=0)
    assert model.jit_compile == jit_compile
    check(callback, model)


def test_only_the_rate_finder_forces_single_steps():
    forcing = {
        cls
        for cls, (make, _) in CASES.items()
        if any(needs_every_batch(make(), p) for p in ("train", "test"))
    }
    assert forcing == {callbacks.LearningRateFinder}


@pytest.mark.parametrize(
    ("cls", "name", "value", "others"),
    [
        (callbacks.EarlyStopping, "patience", -1, {}),
        (callbacks.EarlyStopping, "mode", "up", {}),
        (callbacks.EarlyStopping, "time_limit", "5m", {}),
        (callbacks.EarlyStopping, "strip_length", 1, {}),
        (callbacks.EarlyStopping, "monitor", "val_accuracy", {"mode": "max", "generalization_loss": 5}),
        (callbacks.GradientMonitor, "batch_size", 0, {"x": X}),
        (callbacks.LearningRateFinder, "max_rate", 1e-9, {}),
        (callbacks.StochasticWeightAveraging, "period", 0.5, {}),
        (callbacks.StochasticWeightAveraging, "steps", None, {"x": tf.data.Dataset.from_tensors(X).repeat()}),
    ],
)
def test_a_wrong_argument_fails_at_construction(cls, name, value, others):
    with pytest.raises(ValueError, match=f"Expected `{name}` to be .* Received: {name}={value!r}"):
        cls(**{name: value}, **others)
