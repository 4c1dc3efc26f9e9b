import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras.optimizers import schedules

from kerasml.optimizers import LinearScaling, WarmUp
from tests.kerasml.optimizers.test_update_rules import trajectory


def rates(schedule, steps):
    return [float(schedule(step)) for step in range(steps)]


@settings(max_examples=15)
@given(warmup=st.integers(1, 6), decay=st.integers(1, 6), initial=st.floats(0, 1), peak=st.floats(0.01, 1))
def test_warm_up_agrees_with_the_one_built_into_cosine_decay(warmup, decay, initial, peak):
    ours = WarmUp(schedules.CosineDecay(peak, decay), warmup, initial)
    stock = schedules.CosineDecay(initial, decay, warmup_target=peak, warmup_steps=warmup)
    assert rates(ours, 14) == pytest.approx(rates(stock, 14), abs=1e-6)


def test_an_optimizer_follows_a_warm_up_around_a_stepped_schedule():
    schedule = WarmUp(schedules.PiecewiseConstantDecay([1], [4.0, 1.0]), warmup_steps=2)
    steps = np.diff(trajectory(keras.optimizers.SGD(schedule), [-1.0] * 6), prepend=0)
    assert steps == pytest.approx([0, 2, 4, 4, 1, 1])


def test_no_warm_up_steps_is_no_warm_up():
    assert rates(WarmUp(2, 0), 2) == [2, 2]


def test_linear_scaling_scales_a_whole_schedule():
    schedule = LinearScaling(schedules.ExponentialDecay(1.0, 1, 0.5), batch_size=96, base_batch_size=32)
    assert rates(schedule, 3) == pytest.approx([3, 1.5, 0.75])


def test_a_scaled_large_batch_goes_as_far_as_the_small_batches_it_replaces():
    gradients = np.random.default_rng(0).normal(1, size=64)

    def epoch(rate, batch_size):
        return trajectory(keras.optimizers.SGD(rate), gradients.reshape(-1, batch_size).mean(axis=1))[-1]

    assert epoch(LinearScaling(0.1, 32, base_batch_size=4), 32) == pytest.approx(epoch(0.1, 4), rel=1e-5)
    assert epoch(0.1, 32) == pytest.approx(epoch(0.1, 4) / 8, rel=1e-5)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: WarmUp("cosine", 5), "learning_rate"),
        (lambda: WarmUp(0.1, 0.05), "warmup_steps"),
        (lambda: WarmUp(0.1, 5, -1), "initial_learning_rate"),
        (lambda: LinearScaling(0.1, 0), "batch_size"),
        (lambda: LinearScaling(0.1, 32, None), "base_batch_size"),
    ],
)
def test_a_wrong_argument_fails_at_construction(make, name):
    with pytest.raises(ValueError, match=f"Expected `{name}` to be .* Received: {name}="):
        make()
