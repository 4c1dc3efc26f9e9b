import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasml.layers import Maxout, MaxoutConv1D, MaxoutConv2D, MaxoutDense
from tests.kerasml.layers.tools import check_unfolds, export_int8, gradient, normal, randomize

FORMS = [
    (lambda: MaxoutDense(4, 3), (5,), keras.layers.Dense, "FULLY_CONNECTED"),
    (lambda: MaxoutConv1D(4, 3, 3, strides=2), (7, 2), keras.layers.Conv1D, "CONV_2D"),
    (lambda: MaxoutConv2D(4, 3, 3, padding="same"), (5, 6, 2), keras.layers.Conv2D, "CONV_2D"),
]
every_form = pytest.mark.parametrize(("make", "shape", "linear", "op"), FORMS, ids=["dense", "1d", "2d"])


@settings(max_examples=25)
@given(
    shape=st.lists(st.integers(1, 4), min_size=2, max_size=5), pieces=st.integers(1, 4), train=st.booleans()
)
def test_takes_the_maximum_of_each_run_of_adjacent_channels(shape, pieces, train):
    x = normal(*shape[:-1], shape[-1] * pieces)
    expected = np.maximum.reduceat(x, np.arange(0, x.shape[-1], pieces), axis=-1)
    np.testing.assert_array_equal(Maxout(pieces)(x, training=train), expected)


@pytest.mark.parametrize("training", [False, True])
def test_only_the_winner_gets_a_gradient(training):
    x = tf.constant([[5.0, 7.0, 1.0, -1.0]])
    assert gradient(lambda: Maxout()(x, training=training) * [2.0, 3.0], x).tolist() == [[0, 2, 3, 0]]


def test_runs_in_a_graph_of_any_image_size():
    run = tf.function(Maxout(), input_signature=[tf.TensorSpec((None, None, None, 4))])
    assert run(normal(2, 3, 5, 4)).shape == (2, 3, 5, 2)


def test_one_unit_learns_the_absolute_value_which_one_relu_cannot():
    x = np.linspace(-1, 1, 64)[:, None]

    def error(layer):
        model = keras.Sequential([keras.Input((1,)), layer])
        model.compile(keras.optimizers.SGD(0.5), "mse", steps_per_execution=50)
        return model.fit(np.tile(x, (50, 1)), np.tile(abs(x), (50, 1)), 64, 3, verbose=0).history["loss"][-1]

    assert error(MaxoutDense(1)) < 1e-3
    assert error(keras.layers.Dense(1, "relu")) > 0.05


def test_dense_form_against_numpy():
    layer, x = MaxoutDense(4, pieces=3), normal(2, 5)
    layer.build(x.shape)
    randomize(layer)
    kernel, bias = layer.get_weights()
    np.testing.assert_allclose(layer(x), (x @ kernel + bias).reshape(2, 4, 3).max(axis=-1), atol=1e-5)


@every_form
def test_unfolds_into_a_linear_layer_and_maxout(make, shape, linear, op):
    layer, x = make(), normal(3, *shape)
    assert layer(x).shape[-1] == 4
    randomize(layer)
    check_unfolds(layer, x, [linear, Maxout])


@every_form
def test_exports_to_int8_builtins(make, shape, linear, op):
    names = export_int8([make()], normal(8, *shape))
    assert [name for name in names if name not in ("RESHAPE", "EXPAND_DIMS")] == [op, "REDUCE_MAX"]


def test_keras_arguments_reach_the_linear_layer_and_the_config():
    layer = MaxoutDense(2, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L1(1.0))
    layer = MaxoutDense.from_config({**layer.get_config(), "use_bias": False})
    layer(normal(1, 3))
    assert len(layer.weights) == 1
    assert [float(loss) for loss in layer.losses] == [12]


def test_an_activity_regularizer_sees_the_maxima_once_also_when_unfolded():
    layer = MaxoutDense(1, kernel_initializer="ones", activity_regularizer=keras.regularizers.L1(1.0))
    layer = MaxoutDense.from_config(layer.get_config())
    layer(np.ones((1, 3)))
    plain = keras.Sequential(layer.unfold())
    plain(np.ones((1, 3)))
    assert [float(loss) for loss in layer.losses] == [float(loss) for loss in plain.losses] == [3]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: Maxout(0), "pieces"),
        (lambda: Maxout(3)(keras.Input((4,))), "pieces"),
        (lambda: Maxout()(keras.Input((None,))), "input_shape"),
        (lambda: MaxoutDense(2.5), "units"),
        (lambda: MaxoutDense(4, activation="relu"), "activation"),
        (lambda: MaxoutConv1D(0, 3), "filters"),
        (lambda: MaxoutConv2D(3, 3, groups=2), "groups"),
        (lambda: MaxoutConv2D(4, 3, data_format="channels_first"), "data_format"),
    ],
)
def test_a_wrong_argument_is_named(make, name):
    with pytest.raises(ValueError, match=f"Expected `{name}` to be .* Received: {name}="):
        make()


def test_unfolding_needs_a_built_layer():
    with pytest.raises(ValueError, match="Call it on an input first"):
        MaxoutDense(2).unfold()
