"""Each optimizer, step by step, against its paper's formula in NumPy float64."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasml.optimizers import LARS, AdaBelief, Lookahead, RAdam, TextbookAdagrad, TextbookRMSprop

RATE = 0.05


def average(values, beta):
    """The moving average from zero of a whole history, with no running state."""
    return sum((1 - beta) * beta**age * value for age, value in enumerate(reversed(values)))


def radam(history, beta_1=0.9, beta_2=0.999, epsilon=1e-7):
    t, limit = len(history), 2 / (1 - beta_2) - 1
    m = average(history, beta_1) / (1 - beta_1**t)
    v = average([g**2 for g in history], beta_2) / (1 - beta_2**t)
    rho = limit - 2 * t * beta_2**t / (1 - beta_2**t)
    if rho <= 5:
        return m
    return np.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)) * m / (v**0.5 + epsilon)


def adabelief(history, beta_1=0.9, beta_2=0.999, epsilon=1e-16):
    m = s = 0
    for g in history:
        m = beta_1 * m + (1 - beta_1) * g
        s = beta_2 * s + (1 - beta_2) * (g - m) ** 2 + epsilon
    t = len(history)
    return m / (1 - beta_1**t) / (np.sqrt(s / (1 - beta_2**t)) + epsilon)


def rmsprop(history, rho=0.9, epsilon=1e-7):
    sigma = abs(history[0])
    for g in history[1:]:
        sigma = np.sqrt(rho * sigma**2 + (1 - rho) * g**2)
    return history[-1] / (sigma + epsilon)


def adagrad(history, epsilon=1e-7):
    return history[-1] / (np.sqrt(np.mean(np.square(history), axis=0)) + epsilon)


def decoupled(direction):
    def start(**options):
        history = []

        def step(w, g, rate, decay):
            history.append(g)
            return w - rate * decay * w - rate * direction(history, **options)

        return step

    return start


def lars(momentum=0.9, trust_coefficient=0.001, exclude_vectors=True):
    m = 0

    def step(w, g, rate, decay):
        nonlocal m
        if w.ndim > 1 or not exclude_vectors:
            trust = trust_coefficient * np.linalg.norm(w) / (np.linalg.norm(g) + decay * np.linalg.norm(w))
            g = trust * (g + decay * w)
        m = momentum * m + rate * g
        return w - m

    return step


def lookahead(**options):
    inner, seen = decoupled(radam)(**options), []

    def step(w, g, rate, decay):
        seen.append(w)
        w = inner(w, g, rate, decay)
        return w if len(seen) % 3 else seen[-3] + 0.25 * (w - seen[-3])

    return step


def lookahead_radam(*args, **kwargs):
    return Lookahead(RAdam(*args, **kwargs), sync_period=3, slow_step_size=0.25)


REFERENCES = {
    RAdam: decoupled(radam),
    AdaBelief: decoupled(adabelief),
    LARS: lars,
    TextbookRMSprop: decoupled(rmsprop),
    TextbookAdagrad: decoupled(adagrad),
    lookahead_radam: lookahead,
}
every_optimizer = pytest.mark.parametrize("make", REFERENCES, ids=lambda make: make.__name__)


def clipped(gradients, clipvalue=None, clipnorm=None, global_clipnorm=None, **_):
    if clipvalue:
        return [np.clip(g, -clipvalue, clipvalue) for g in gradients]
    if clipnorm:
        return [g * min(1, clipnorm / np.linalg.norm(g)) for g in gradients]
    total = np.sqrt(sum(np.sum(g**2) for g in gradients))
    return [g * min(1, (global_clipnorm or total) / total) for g in gradients]


def check(make, own=None, common=None, sparse=False, rate=RATE, steps=8, seed=0, wrap=lambda step: step):
    """Compare the weights after every call with the reference's."""
    own, common, random = own or {}, common or {}, np.random.default_rng(seed)
    expected = [random.normal(size=shape) for shape in [(5, 3), (3,)]]
    variables = [keras.Variable(w, dtype="float32") for w in expected]
    optimizer, rules = make(rate, **own, **common), [REFERENCES[make](**own) for _ in expected]
    optimizer.build(variables)
    apply = wrap(lambda gradients: optimizer.apply(gradients, variables))
    accumulation, pending = common.get("gradient_accumulation_steps", 1), []

    for call in range(steps * accumulation):
        rows, parts, bias = random.integers(5, size=6), random.normal(size=(6, 3)), random.normal(size=3)
        kernel = np.zeros((5, 3))
        np.add.at(kernel, rows, parts)  # Six parts in five rows: some repeat, and mostly some are missing.
        slices = tf.IndexedSlices(tf.constant(parts, "float32"), tf.constant(rows), tf.constant([5, 3]))
        apply([slices if sparse else tf.constant(kernel, "float32"), tf.constant(bias, "float32")])

        pending.append([kernel, bias])
        if len(pending) == accumulation:
            gradients = clipped([np.mean(g, axis=0) for g in zip(*pending, strict=True)], **common)
            now, decay = float(rate(call)) if callable(rate) else rate, common.get("weight_decay", 0)
            expected = [rule(w, g, now, decay) for rule, w, g in zip(rules, expected, gradients, strict=True)]
            pending = []
        for variable, w in zip(variables, expected, strict=True):
            np.testing.assert_allclose(variable.numpy(), w, atol=3e-6, rtol=1e-5, err_msg=f"call {call}")


@every_optimizer
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "common",
    [
        {},
        {"weight_decay": 0.3},
        {"clipvalue": 0.5},
        {"clipnorm": 1.0},
        {"global_clipnorm": 1.0},
        {"gradient_accumulation_steps": 3},
    ],
    ids=lambda common: next(iter(common), "plain"),
)
def test_follows_its_formula(make, sparse, common):
    check(make, common=common, sparse=sparse)


@every_optimizer
def test_follows_its_formula_in_a_graph_with_everything_on(make):
    common = {"weight_decay": 0.3, "clipnorm": 1.0, "gradient_accumulation_steps": 2}
    schedule = keras.optimizers.schedules.ExponentialDecay(RATE, 1, 0.9)
    check(make, common=common, sparse=True, rate=schedule, wrap=tf.function)


decays = st.sampled_from([0.0, 0.5, 0.8, 0.99, 0.9999])
epsilons = st.sampled_from([1e-7, 0.1])
HYPERPARAMETERS = {
    RAdam: {"beta_1": decays, "beta_2": decays, "epsilon": epsilons},
    AdaBelief: {"beta_1": decays.filter(bool), "beta_2": decays.filter(bool), "epsilon": epsilons},
    LARS: {"momentum": decays, "trust_coefficient": st.floats(0.01, 1), "exclude_vectors": st.booleans()},
    TextbookRMSprop: {"rho": decays.filter(bool), "epsilon": epsilons},
    TextbookAdagrad: {"epsilon": epsilons},
}


@pytest.mark.parametrize("make", HYPERPARAMETERS)
@settings(max_examples=12)
@given(data=st.data(), seed=st.integers(0, 1000))
def test_follows_its_formula_for_any_hyperparameters(make, data, seed):
    own = data.draw(st.fixed_dictionaries(HYPERPARAMETERS[make]))
    check(make, own, {"weight_decay": 0.1}, seed=seed)


def trajectory(optimizer, gradients, start=0.0):
    weight, weights = keras.Variable(start, dtype="float32"), []
    for gradient in gradients:
        optimizer.apply([tf.constant(gradient, "float32")], [weight])
        weights.append(weight.numpy())
    return np.array(weights)


def test_radam_starts_to_adapt_at_the_sixth_step_and_tends_to_adam():
    steps = -np.diff(trajectory(RAdam(1.0), [3.0] * 6), prepend=0)
    np.testing.assert_allclose(steps, [3, 3, 3, 3, 3, 0.025821], rtol=1e-3)

    gradients = np.random.default_rng(0).normal(size=120)
    rectified = np.diff(trajectory(RAdam(1.0, beta_2=0.9), gradients))
    adam = np.diff(trajectory(keras.optimizers.Adam(1.0, beta_2=0.9), gradients))
    np.testing.assert_allclose(rectified[-5:], adam[-5:], atol=1e-3)


def test_adabelief_outruns_adam_on_a_steady_gradient_but_not_on_a_wavering_one():
    def ratio(gradients):
        return trajectory(AdaBelief(), gradients)[-1] / trajectory(keras.optimizers.Adam(), gradients)[-1]

    assert ratio([1.0] * 30) > 1.5
    assert ratio([1.0, -1.0] * 15) == pytest.approx(1, abs=0.15)


def test_textbook_rmsprop_takes_a_first_step_as_long_as_the_rate_unlike_keras():
    assert trajectory(TextbookRMSprop(1.0, rho=0.75), [-2, 4]) == pytest.approx([1, 1 - 4 / 7**0.5])
    assert trajectory(keras.optimizers.RMSprop(1.0, rho=0.75), [-2]) == pytest.approx([2])


def test_textbook_adagrad_steps_are_those_of_keras_times_the_root_of_the_count():
    gradients = [3.0, -1.0, 2.0, 5.0]
    ours = np.diff(trajectory(TextbookAdagrad(1.0), gradients), prepend=0)
    stock = trajectory(keras.optimizers.Adagrad(1.0, initial_accumulator_value=0.0), gradients)
    np.testing.assert_allclose(ours, np.diff(stock, prepend=0) * np.sqrt([1, 2, 3, 4]), rtol=1e-5)


def test_lars_ignores_the_scale_of_a_kernels_gradient_unlike_momentum():
    def moved(optimizer, scale):
        return trajectory(optimizer, scale * np.array([[[1.0, 2.0]]] * 3), start=[[3.0, 4.0]])[-1]

    np.testing.assert_allclose(moved(LARS(1.0), 1e-3), moved(LARS(1.0), 1e3), rtol=1e-6)
    assert not np.allclose(*[moved(keras.optimizers.SGD(1.0, 0.9), scale) for scale in (1e-3, 1e3)])


def test_lars_moves_a_kernel_of_zeros():
    np.testing.assert_allclose(trajectory(LARS(0.5), [[[2.0, 4.0]]], start=[[0.0, 0.0]]), [[[-1, -2]]])


@every_optimizer
def test_a_zero_gradient_moves_nothing(make):
    np.testing.assert_array_equal(trajectory(make(), np.zeros((7, 1, 2)), start=[[1.0, 0.0]])[-1], [[1, 0]])


@every_optimizer
def test_weights_can_be_excluded_from_decay(make):
    kept, decayed = (keras.Variable([[1.0]], name=name) for name in ("kept", "decayed"))
    optimizer = make(0.5, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["kept"])
    optimizer.apply([tf.zeros((1, 1))] * 2, [kept, decayed])
    assert decayed.numpy() < kept.numpy() == 1


@every_optimizer
def test_a_fixed_loss_scale_is_undone(make):
    scaled = make(loss_scale_factor=128.0)
    np.testing.assert_allclose(
        trajectory(scaled, [scaled.scale_loss(1.5)] * 7), trajectory(make(), [1.5] * 7), rtol=1e-6
    )
    assert scaled.scale_loss(1.0) == 128


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (RAdam, "learning_rate", -0.1),
        (RAdam, "learning_rate", "fast"),
        (RAdam, "beta_1", 1.0),
        (RAdam, "beta_2", -0.1),
        (RAdam, "epsilon", 0.0),
        (RAdam, "clipnorm", -1.0),
        (RAdam, "weight_decay", float("nan")),
        (RAdam, "gradient_accumulation_steps", 2.5),
        (AdaBelief, "beta_2", 1),
        (LARS, "momentum", 1.5),
        (LARS, "trust_coefficient", 0),
        (LARS, "exclude_vectors", "bias"),
        (TextbookRMSprop, "rho", 1.0),
        (TextbookAdagrad, "epsilon", -1e-7),
    ],
)
def test_a_wrong_argument_fails_at_construction(make, name, value):
    with pytest.raises(ValueError, match=f"Expected `{name}` to be .* Received: {name}={value!r}"):
        make(**{name: value})
