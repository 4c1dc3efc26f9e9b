import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops

import kerasml
from kerasml import diagnose
from tests.kerasml.trainer.cases import adversaries, regression


def quadratic(matrix, position=None):
    """A model whose loss is 1 + w'Aw / 2."""
    size = len(matrix)
    model = keras.Sequential([keras.Input((size,)), layers.Dense(1, use_bias=False)])
    model.set_weights([np.zeros((size, 1)) if position is None else np.reshape(position, (size, 1))])
    model.compile(loss=lambda _, w: 1 + ops.sum(w * ops.matmul(matrix.astype("float32"), w)) / 2)
    return model, np.eye(size), np.zeros(size)


@pytest.mark.parametrize(
    ("eigenvalues", "position", "verdict"),
    [
        ([1, 3], None, "minimum"),
        ([0, 3], None, "minimum"),
        ([-1, -3], None, "maximum"),
        ([-0.05, *[0] * 28, 3], None, "saddle"),
        ([2] * 30, None, "minimum"),
        ([0] * 30, None, "flat"),
        ([1, 3], [1, 1], "slope"),
        ([-1, 3], [0, 1], "slope"),
    ],
)
def test_verdicts(eigenvalues, position, verdict):
    result = diagnose.curvature(*quadratic(np.diag(eigenvalues), position))
    assert result.verdict == verdict
    assert [result.smallest, result.largest] == pytest.approx([min(eigenvalues), max(eigenvalues)], abs=1e-3)
    assert (result.escape_direction is None) == (min(eigenvalues) >= 0)


@settings(max_examples=5)
@given(st.integers(2, 60))
def test_extremes_equal_numpy_s(size):
    matrix = np.random.default_rng(size).normal(size=(size, size))
    values = np.linalg.eigvalsh(matrix + matrix.T)
    result = diagnose.curvature(*quadratic(matrix + matrix.T))
    assert [result.smallest, result.largest] == pytest.approx(values[[0, -1]], rel=1e-3)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_softmax_regression_against_its_closed_form(policy):
    x, weights = np.random.default_rng(0).normal(size=(50, 8)), np.linspace(0, 2, 50)
    dense = layers.Dense(
        3, "softmax", use_bias=False, kernel_regularizer=keras.regularizers.L2(0.01), dtype=policy
    )
    model = keras.Sequential([keras.Input((8,)), layers.Dropout(0.5), dense])
    model = kerasml.Trainer(model) if policy == "float32" else model
    model.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"])
    odds = np.exp(x @ dense.kernel.numpy())
    rows = zip(x, odds / odds.sum(axis=1, keepdims=True), weights, strict=True)
    hessian = np.mean([w * np.kron(np.outer(a, a), np.diag(p) - np.outer(p, p)) for a, p, w in rows], axis=0)
    result = diagnose.curvature(model, x, np.arange(50) % 3, weights, batch_size=16)
    assert [result.smallest, result.largest] == pytest.approx(
        np.linalg.eigvalsh(hessian)[[0, -1]] + 0.02, abs=1e-3
    )


def test_the_escape_step_frees_a_network_that_sgd_cannot_move(tmp_path):
    x = regression()[0]
    hidden = [
        layers.Dense(n, a, use_bias=False, kernel_initializer="zeros") for n, a in [(6, "tanh"), (1, None)]
    ]
    model = keras.Sequential([keras.Input((4,)), *hidden])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    data = tf.data.Dataset.from_tensors((x, x[:, :1]))
    stuck = model.fit(data.repeat(30), shuffle=False, verbose=0).history["loss"][0]
    result = diagnose.curvature(model, data)
    assert result.verdict == "saddle" and not any(weight.any() for weight in model.get_weights())
    assert sum(np.square(part).sum() for part in result.escape_direction) == pytest.approx(1)
    for weight, step in zip(model.trainable_weights, result.escape_step, strict=True):
        weight.assign_add(step)
    assert model.fit(data.repeat(30), shuffle=False, verbose=0).history["loss"][0] < stuck / 4
    down, up = (axes.lines[0].get_ydata() for axes in result.plot(tmp_path / "saddle.png").axes)
    assert down[9] < down[10] == pytest.approx(stuck) and up[9] > up[10]


def test_large_batches_stay_in_the_sharper_minimum():
    """All of (ab x - y)^2's minima fit equally well, and the noise of small batches leads to the flattest."""
    generator = np.random.default_rng(0)
    x, y = np.ones(256), 1 + generator.normal(size=256)

    def train(batch_size):
        model = keras.Sequential([keras.Input((1,)), *(layers.Dense(1, use_bias=False) for _ in range(2))])
        model.set_weights([np.array([[3.0]]), np.array([[0.3]])])
        trainer = kerasml.Trainer(model)
        trainer.compile(keras.optimizers.SGD(0.03), "mse", jit_compile=False)
        trainer.fit(x, y, batch_size=batch_size, epochs=10, verbose=0)
        return trainer

    small, large = train(2), train(256)
    result = diagnose.sharpness(small, large, x, y)
    assert result.verdict == "large batches are sharper"
    a, b = (weight.item() for weight in large.get_weights())
    assert result.large_batch == pytest.approx(2 * (a**2 + b**2), rel=0.01)
    assert len(result.plot().axes[0].lines) == 2
    assert diagnose.sharpness(large, small, x, y).verdict == "small batches are sharper"
    assert diagnose.sharpness(large, large, x, y).verdict == "equally sharp"


def test_mistakes_are_named():
    model, x, y = quadratic(np.eye(2))
    with pytest.raises(ValueError, match="one architecture"):
        diagnose.sharpness(model, quadratic(np.eye(3))[0], x, y)
    with pytest.raises(ValueError, match="Call `compile`"):
        diagnose.curvature(keras.Sequential([keras.Input((2,)), layers.Dense(1)]), x, y)
    with pytest.raises(ValueError, match="endless"):
        diagnose.curvature(model, tf.data.Dataset.from_tensors((x, y)).repeat())
    with pytest.raises(ValueError, match="diverge"):
        diagnose.curvature(*quadratic(np.full((2, 2), np.nan)))
    gan = adversaries()
    gan.compile(0.1)
    with pytest.raises(ValueError, match="one loss"):
        diagnose.curvature(gan, *regression())
