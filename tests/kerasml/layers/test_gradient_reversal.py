import keras
import numpy as np
import pytest
import tensorflow as tf

from kerasml.layers import GradientReversal
from tests.kerasml.layers.tools import export_int8, gradient, normal


def test_is_the_identity_forwards():
    x = np.array([[1e-30, -3.0, np.inf]], "float32")
    np.testing.assert_array_equal(GradientReversal(0.3)(x), x)


def test_a_new_strength_reaches_a_traced_graph_and_the_config():
    layer, x = GradientReversal(0.5), tf.constant([[1.0, -2.0]])

    @tf.function
    def slope():
        return tf.gradients(layer(x) ** 2, x)[0]

    assert slope().numpy().tolist() == [[-1, 2]]
    layer.strength = 2
    assert slope().numpy().tolist() == [[-4, 8]]
    copy = GradientReversal.from_config(layer.get_config())
    assert gradient(lambda: copy(x), x).tolist() == [[-2, -2]]


@pytest.mark.parametrize(("middle", "expected"), [(GradientReversal, 1.2), (keras.layers.Identity, 0.8)])
def test_in_fit_the_layers_before_it_climb_the_loss(middle, expected):
    before, after = (keras.layers.Dense(1, use_bias=False, kernel_initializer="ones") for _ in range(2))
    model = keras.Sequential([keras.Input((1,)), before, middle(), after])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(np.ones((1, 1)), np.zeros((1, 1)), verbose=0)
    assert np.ravel(model.get_weights()[0]) == pytest.approx([expected])
    assert after.kernel.numpy().item() == pytest.approx(0.8)


def test_leaves_no_op_in_an_export():
    assert export_int8([GradientReversal(), keras.layers.Dense(2)], normal(8, 3)) == ["FULLY_CONNECTED"]


def test_a_negative_strength_is_refused():
    with pytest.raises(ValueError, match="Received: strength=-1"):
        GradientReversal(-1)
    with pytest.raises(ValueError, match="Received: strength=-1"):
        GradientReversal().strength = -1
