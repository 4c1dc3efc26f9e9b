import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.optimizers import SGD

from kerasml.optimizers import Lookahead
from tests.kerasml.optimizers.test_update_rules import trajectory


def test_a_trajectory_worked_out_by_hand():
    weights = trajectory(Lookahead(SGD(1.0), sync_period=3, slow_step_size=1 / 3), [-1.0] * 7, start=10.0)
    assert weights == pytest.approx([11, 12, 11, 12, 13, 12, 13])


@pytest.mark.parametrize("name", ["adam", "adamw", "lamb", "lion", "nadam", "adafactor", "rmsprop"])
def test_a_full_slow_step_leaves_any_inner_optimizer_as_it_is(name):
    gradients = np.random.default_rng(0).normal(size=(5, 2, 2))
    np.testing.assert_array_equal(
        trajectory(Lookahead(name, sync_period=2, slow_step_size=1), gradients, np.eye(2)),
        trajectory(keras.optimizers.get(name), gradients, np.eye(2)),
    )


def test_it_damps_noise_that_the_inner_optimizer_alone_follows():
    def spread(optimizer):
        weight, weights = keras.Variable(np.zeros(500, "float32")), []
        for noise in np.random.default_rng(0).normal(size=(30, 500)):
            optimizer.apply([weight + noise.astype("float32")], [weight])
            weights.append(weight.numpy())
        return np.var(weights[-1])

    assert spread(Lookahead(SGD(0.5))) < 0.5 * spread(SGD(0.5))


def test_it_nests():
    weights = trajectory(Lookahead(Lookahead(SGD(1.0), sync_period=2), sync_period=4), [-1.0] * 4)
    assert weights == pytest.approx([1, 1, 2, 1])


def test_it_wraps_an_optimizer_for_each_group_of_weights():
    slow, fast = SGD(1.0), SGD(10.0)
    weights = [keras.Variable(0.0, name="slow"), keras.Variable(0.0, name="fast")]
    groups = keras.optimizers.MultiOptimizer(lambda weight: slow if weight.name == "slow" else fast)
    optimizer = Lookahead(groups, sync_period=2)
    for _ in range(2):
        optimizer.apply([tf.constant(-1.0)] * 2, weights)
    assert [float(weight) for weight in weights] == [1, 10]


def test_weights_loaded_after_building_are_the_first_slow_weights():
    weight, optimizer = keras.Variable(0.0), Lookahead(SGD(1.0), sync_period=1)
    optimizer.build([weight])
    weight.assign(100.0)
    optimizer.apply([tf.constant(-2.0)])
    assert float(weight) == 101


def test_it_takes_over_an_optimizer_that_has_run():
    weight, inner = keras.Variable(10.0), SGD(1.0)
    inner.apply([tf.constant(-1.0)], [weight])
    optimizer = Lookahead(inner, sync_period=2)
    for _ in range(2):
        optimizer.apply([tf.constant(-1.0)], [weight])
    assert float(weight) == 12


def test_constraints_hold_after_the_slow_step():
    weight = keras.Variable([[1.0], [0.0]])
    weight.constraint = keras.constraints.UnitNorm()
    Lookahead(SGD(1.0), sync_period=1).apply([tf.constant([[1.0], [-1.0]])], [weight])
    np.testing.assert_allclose(weight.numpy(), [[0.5**0.5]] * 2, rtol=1e-5)


def test_a_step_skipped_for_overflow_is_not_counted():
    optimizer = keras.optimizers.LossScaleOptimizer(Lookahead(SGD(1.0), sync_period=2), initial_scale=2.0)
    assert trajectory(optimizer, [-2.0, np.inf, -1.0]) == pytest.approx([1, 1, 1])
    assert int(optimizer.iterations) == 2


def test_callbacks_and_averaging_reach_the_inner_optimizer():
    inner = SGD(1.0, use_ema=True, ema_momentum=1.0)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "zeros")])
    model.compile(Lookahead(inner), lambda _, y: -y)
    halve = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    model.fit(np.ones((1, 1)), np.ones((1, 1)), epochs=2, callbacks=[halve], verbose=0)
    assert float(inner.learning_rate) == 0.25
    assert model.get_weights()[0] == 0.5  # This average stays at the weight after the first step.


def test_set_weights_restores_the_inner_state_too():
    source, target = Lookahead("adam"), Lookahead("adam")
    trajectory(source, [1.0, 2.0])
    target.build([keras.Variable(0.0)])
    target.set_weights([variable.numpy() for variable in source.variables])
    assert [v.numpy() for v in target.variables] == [v.numpy() for v in source.variables]
    assert int(target.iterations) == 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("inner_optimizer", SGD),
        ("inner_optimizer", keras.optimizers.LossScaleOptimizer(SGD())),
        ("sync_period", 0),
        ("slow_step_size", 0),
        ("slow_step_size", 1.5),
    ],
)
def test_a_wrong_argument_fails_at_construction(name, value):
    with pytest.raises(ValueError, match=f"Expected `{name}` to be .* Received: {name}="):
        Lookahead(**{"inner_optimizer": "sgd", name: value})
