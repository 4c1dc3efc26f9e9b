import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers
from scipy import ndimage

from kerasml.layers import SpatialTransformer
from kerasml.layers.spatial_transformer import warp
from tests.kerasml.layers.tools import finite_differences, gradient, normal

sizes = st.tuples(st.integers(1, 6), st.integers(1, 6))


def scipy_warp(images, theta, size):
    y, x = np.meshgrid(*[(2 * np.arange(n) + 1) / n - 1 for n in size], indexing="ij")
    outputs = np.empty((len(images), *size, images.shape[-1]))
    for i, channel in np.ndindex(len(images), images.shape[-1]):
        across, down = np.tensordot(theta[i], [x, y, np.ones(size)], 1)
        where = [((down + 1) * images.shape[1] - 1) / 2, ((across + 1) * images.shape[2] - 1) / 2]
        image = images[i, ..., channel].astype("float64")
        outputs[i, ..., channel] = ndimage.map_coordinates(image, where, order=1, mode="grid-constant")
    return outputs


@settings(max_examples=20)
@given(source=sizes, target=sizes, seed=st.integers(0, 1000))
def test_warp_agrees_with_scipy(source, target, seed):
    images, theta = normal(3, *source, 2), normal(3, 2, 3, seed=seed)
    np.testing.assert_allclose(warp(images, theta, target), scipy_warp(images, theta, target), atol=1e-5)


@pytest.mark.parametrize(
    ("theta", "expected"),
    [
        ([[1, 0, 1], [0, 1, 0]], [[2, 0], [4, 0]]),
        ([[0, -1, 0], [1, 0, 0]], [[2, 4], [1, 3]]),
        ([[0, 0, 0], [0, 0, 0]], [[2.5, 2.5], [2.5, 2.5]]),
        ([[1, 0, 1e12], [0, 1, -1e12]], [[0, 0], [0, 0]]),
    ],
    ids=["shift", "quarter turn", "center", "far outside"],
)
def test_warps_worked_out_by_hand(theta, expected):
    image = np.array([1, 2, 3, 4], "float32").reshape(1, 2, 2, 1)
    np.testing.assert_allclose(warp(image, np.array([theta], "float32"))[0, ..., 0], expected)


def test_gradients_agree_with_finite_differences():
    images, theta, weights = normal(2, 4, 3, 1), 0.5 * normal(2, 2, 3), normal(2, 3, 3, 1, seed=1)
    tensors = tf.constant(images), tf.constant(theta)
    expected = [
        finite_differences(lambda images: weights * scipy_warp(images, theta, (3, 3)), images),
        finite_differences(lambda theta: weights * scipy_warp(images, theta, (3, 3)), theta),
    ]
    for tensor, slopes in zip(tensors, expected, strict=True):
        np.testing.assert_allclose(
            gradient(lambda: weights * warp(*tensors, (3, 3)), tensor), slopes, atol=1e-4
        )


def test_starts_as_the_identity_on_any_image_size():
    model = keras.Sequential([keras.Input((None, None, 2)), SpatialTransformer(layers.GlobalMaxPooling2D())])
    run = tf.function(model, input_signature=[tf.TensorSpec((None, None, None, 2))])
    for images in (normal(2, 5, 7, 2), normal(1, 3, 4, 2)):
        np.testing.assert_allclose(run(images), images, atol=1e-5)


def test_half_precision_still_hits_the_pixels_of_a_wide_image():
    images = normal(1, 2, 1500, 1)
    layer = SpatialTransformer(layers.GlobalMaxPooling2D(), dtype="mixed_float16")
    np.testing.assert_allclose(layer(images), images, atol=5e-3)


def test_learns_to_center_a_blob_from_the_loss_alone():
    def blobs(centers):
        distances = np.moveaxis(np.mgrid[:12, :12], 0, -1) - centers[:, None, None]
        return np.exp(-np.sum(distances**2, axis=-1, keepdims=True) / 8)

    x, y = blobs(np.random.default_rng(0).uniform(3.5, 7.5, (512, 2))), blobs(np.full((512, 2), 5.5))
    model = keras.Sequential([keras.Input((12, 12, 1)), SpatialTransformer(layers.Flatten())])
    model.compile(keras.optimizers.Adam(0.003), "mse")
    model.fit(x, y, epochs=5, verbose=0)
    assert np.mean((model(x) - y) ** 2) < 0.05 * np.mean((x - y) ** 2)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: SpatialTransformer(np.mean), "localization"),
        (lambda: SpatialTransformer(layers.Conv2D(2, 1))(normal(1, 3, 3, 1)), "localization"),
        (lambda: SpatialTransformer(layers.Flatten(), 14), "output_size"),
        (lambda: SpatialTransformer(layers.Flatten(), (14, 0)), "output_size"),
    ],
)
def test_a_wrong_argument_is_named(make, name):
    with pytest.raises(ValueError, match=f"Expected `{name}` to be .* Received: {name}="):
        make()
