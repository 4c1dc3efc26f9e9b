import keras
import numpy as np
import pytest
from keras import initializers, layers

import kerasml
from kerasml.callbacks import GradientMonitor
from tests.kerasml.trainer.cases import adversaries, assert_same_weights, network, regression

X, Y = regression(128)


def before_training(model, x=X, y=Y, loss="mse"):
    monitor = GradientMonitor(x, y)
    model.compile("sgd", loss)
    monitor.set_model(model)
    monitor.on_epoch_begin(0)
    return monitor


def stack(depth, block, **kwargs):
    hidden = keras.tree.flatten([block() for _ in range(depth)])
    return keras.Sequential([keras.Input((4,)), *hidden, layers.Dense(2, **kwargs)])


def dense(activation=None, stddev=None, **kwargs):
    initializer = initializers.RandomNormal(stddev=stddev) if stddev else "glorot_uniform"
    return layers.Dense(32, activation, kernel_initializer=initializer, **kwargs)


CASES = {
    "deep sigmoid": ("vanishing gradients", lambda: stack(10, lambda: dense("sigmoid"))),
    "small weights": ("vanishing gradients", lambda: stack(10, lambda: dense("relu", 0.02))),
    "large weights": ("exploding gradients", lambda: stack(10, lambda: dense("relu", 1.0))),
    "overflow": ("exploding gradients", lambda: stack(10, lambda: dense("relu", 1e5))),
    "negative biases": (
        "dead units",
        lambda: stack(2, lambda: dense("relu", bias_initializer=initializers.Constant(-2))),
    ),
    "large inputs": (
        "saturated units",
        lambda: stack(1, lambda: [dense(None, 30.0), layers.Activation("sigmoid")]),
    ),
    "shallow sigmoid": ("healthy", lambda: stack(2, lambda: dense("sigmoid"))),
    "normalized sigmoid": (
        "healthy",
        lambda: stack(10, lambda: [dense(), layers.BatchNormalization(), layers.Activation("sigmoid")]),
    ),
    "relu": ("healthy", lambda: stack(10, lambda: dense("relu"))),
    "leaky relu": ("healthy", lambda: stack(10, lambda: dense("leaky_relu"))),
    "prelu": ("healthy", lambda: stack(10, lambda: [dense(), kerasml.layers.PReLU()])),
    "maxout": ("healthy", lambda: stack(10, lambda: kerasml.layers.MaxoutDense(32, 2))),
}


@pytest.mark.parametrize("case", CASES)
def test_verdicts(case):
    verdict, make = CASES[case]
    diagnosis = before_training(make()).diagnosis()
    assert diagnosis.verdict == verdict
    assert bool(diagnosis.remedies) == (verdict != "healthy")


def test_the_measurements_equal_backpropagation_by_hand():
    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.last = layers.Dense(2, use_bias=False, name="last")
            self.first = keras.Sequential([layers.Dense(4, "relu", name="first")])

        def call(self, x):
            return self.last(self.first(x))

    model = Subclassed()
    model(X)
    model.first.layers[0].bias.assign([0, 0, 0, -100])
    (kernel, bias), (top,) = model.first.get_weights(), model.last.get_weights()
    hidden = np.maximum(X @ kernel + bias, 0)
    error = 2 * (hidden @ top - Y) / Y.size
    inner = (error @ top.T) * (hidden > 0)
    first, last = before_training(model).records[0]
    assert (first.name, first.dead, last.name, last.dead) == ("first", 0.25, "last", None)
    measured = [first.output_gradient, first.weight_gradient, last.output_gradient, last.weight_gradient]
    expected = [error @ top.T, np.vstack([X.T @ inner, inner.sum(axis=0)]), error, hidden.T @ error]
    assert measured == pytest.approx([np.linalg.norm(gradient) for gradient in expected], rel=1e-4)


def test_dead_channels_of_a_convolution_under_a_softmax():
    convolution = layers.Conv2D(4, 1, kernel_initializer="zeros")
    model = keras.Sequential(
        [keras.Input((2, 2, 1)), convolution, layers.ReLU(), layers.Flatten(), layers.Dense(2, "softmax")]
    )
    convolution.bias.assign([1, -1, -1, 1])
    monitor = before_training(
        model, X.reshape(-1, 2, 2, 1), Y.argmax(axis=1), "sparse_categorical_crossentropy"
    )
    assert [record.dead for record in monitor.records[0]] == [None, 0.5, None]
    assert monitor.diagnosis().verdict == "healthy"


def test_float16_does_not_hide_small_gradients():
    models = [stack(10, lambda d=d: dense("sigmoid", dtype=d), dtype=d) for d in ("float32", "mixed_float16")]
    models[1].set_weights(models[0].get_weights())
    full, mixed = (before_training(model).diagnosis().gradient_ratio for model in models)
    assert 0 < mixed == pytest.approx(full) and models[1].layers[0].compute_dtype == "float16"


def test_training_is_not_affected(capsys):
    def train(callbacks):
        keras.utils.set_random_seed(0)
        model = network(layers.Dropout(0.5), layers.BatchNormalization(), activity_regularizer="l2")
        model.compile("adam", "mse")
        model.fit(X, Y, epochs=3, callbacks=callbacks, verbose=0)
        return model

    monitor = GradientMonitor(X, Y, period=2)
    watched, control = train([monitor]), train([])
    assert_same_weights(watched, control, 0)
    assert watched.history.history == control.history.history
    assert list(monitor.records) == [0, 2, 3] and not capsys.readouterr().out


def test_each_network_of_a_trainer_is_judged_by_its_own_loss(capsys, tmp_path):
    gan, monitor = adversaries(*(dense("sigmoid") for _ in range(10))), GradientMonitor(X, Y)
    gan.compile(1e-4, jit_compile=False)
    gan.fit(X, Y, callbacks=[monitor], verbose=0)
    assert [record.network for record in monitor.records[1]] == [0] * 2 + [1] * 12
    assert "Verdict: vanishing gradients" in capsys.readouterr().out
    assert len(monitor.diagnosis().plot(tmp_path / "layers.png").axes[0].lines) == 2
