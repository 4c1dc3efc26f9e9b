import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasml.layers import PReLU
from tests.kerasml.layers.tools import export_int8, gradient, normal, randomize


@settings(max_examples=20)
@given(shape=st.lists(st.integers(1, 4), min_size=2, max_size=5))
def test_has_one_slope_a_channel_starting_at_a_quarter(shape):
    layer, x = PReLU(), normal(*shape)
    np.testing.assert_allclose(layer(x), np.where(x > 0, x, x / 4))
    assert [(weight.name, weight.shape) for weight in layer.weights] == [("alpha", (shape[-1],))]
    randomize(layer)
    np.testing.assert_allclose(layer(x), np.where(x > 0, x, layer.alpha.numpy() * x))


def test_a_slopes_gradient_is_the_sum_of_its_negative_inputs():
    layer, x = PReLU(), normal(2, 4, 3)
    layer.build(x.shape)
    expected = np.minimum(x, 0).sum(axis=(0, 1))
    np.testing.assert_allclose(gradient(lambda: layer(x), layer.alpha), expected, rtol=1e-6)


def test_takes_any_image_size_unlike_the_keras_default():
    ours, stock = PReLU(), keras.layers.PReLU()
    for layer in (ours, stock):
        layer(normal(1, 4, 4, 3))
    assert ours(normal(1, 6, 5, 3)).shape == (1, 6, 5, 3)
    assert PReLU()(keras.Input((None, None, 3))).shape == (None, None, None, 3)
    with pytest.raises(Exception, match="shape"):
        stock(normal(1, 6, 5, 3))


def test_options_survive_the_config():
    layer = PReLU("ones", keras.regularizers.L1(1.0), "non_neg")
    layer = PReLU.from_config(layer.get_config())
    layer.build((None, 3))
    assert [float(loss) for loss in layer.losses] == [3]
    assert isinstance(layer.alpha.constraint, keras.constraints.NonNeg)


@pytest.mark.parametrize("shape", [(3,), (5, 3), (4, 5, 3)])
def test_exports_as_one_int8_op(shape):
    layer = PReLU()
    layer.build((None, *shape))
    randomize(layer)
    assert export_int8([layer], normal(8, *shape)) == ["PRELU"]
