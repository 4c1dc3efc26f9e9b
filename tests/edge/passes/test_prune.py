import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers

import edge
import kerasml
from edge.graph import Role, Rule, register
from tests.edge.helpers import assert_same_function, chain, inputs_for, kinds, randomize
from tests.edge.passes.random_graphs import Builder


def widths(model):
    return [group.width for group in edge.channel_groups(model)]


@pytest.mark.parametrize("seed", range(30))
def test_removing_dead_channels_changes_nothing(seed):
    builder = Builder(seed)
    model = builder.build()
    assert sum(widths(model)) == builder.units
    pruned = edge.prune_channels(model, builder.dead_units / builder.units, multiple=1)
    assert sum(widths(pruned)) <= builder.units - builder.dead_units
    assert_same_function(model, pruned)


@pytest.mark.parametrize("seed", range(3))
def test_taylor_finds_dead_channels_too(seed):
    builder = Builder(seed)
    model = builder.build()
    pruned = edge.prune_channels(
        model, builder.dead_units / builder.units, data=inputs_for(model, 64), multiple=1
    )
    assert sum(widths(pruned)) <= builder.units - builder.dead_units
    assert_same_function(model, pruned)


def test_removing_live_channels_does_change_the_output():
    model = Builder(0).build()
    with pytest.raises(AssertionError):
        assert_same_function(model, edge.prune_channels(model, 0.8, multiple=1))


@pytest.mark.parametrize("silenced", ["kernel", "normalization"])
def test_channels_that_are_always_zero_are_dead(silenced):
    model = chain(
        (6, 3), layers.Conv1D(12, 3), layers.BatchNormalization(), layers.ReLU(), layers.Conv1D(2, 3)
    )
    convolution, normalization = model.layers[:2]
    zeroed = (
        [*convolution.weights, normalization.moving_mean] if silenced == "kernel" else [normalization.gamma]
    )
    for weight in [*zeroed, normalization.beta]:
        weight.assign(weight * (np.arange(12) % 2))
    # Rounding keeps two of the dead channels, and must not take live ones in their place.
    pruned = edge.prune_channels(model, 0.5)
    assert widths(pruned) == [8]
    assert_same_function(model, pruned)


def test_a_silent_channel_before_a_sigmoid_is_not_dead():
    model = chain((3,), layers.Dense(4, activation="sigmoid"), layers.Dense(2))
    for weight in model.layers[0].weights:
        weight.assign(weight * [0, 1, 1, 1])
    model.layers[1].kernel.assign(model.layers[1].kernel * [[1], [1], [1], [0]])
    assert_same_function(model, edge.prune_channels(model, 0.25, multiple=1))


def test_ranking_is_global():
    model = chain(
        (8,), layers.Dense(16, activation="relu"), layers.Dense(16, activation="relu"), layers.Dense(2)
    )
    reader = model.layers[2].kernel
    reader.assign(reader * np.where(np.arange(16) < 6, 1, 1e-3)[:, None])
    assert widths(edge.prune_channels(model, 10 / 32, multiple=1)) == [16, 6]


@pytest.mark.parametrize(("target", "multiple"), [("phone", 8), ("cortex-m4", 4)])
def test_widths_suit_the_target(target, multiple):
    model = chain((8,), layers.Dense(50), layers.Dense(100), layers.Dense(75), layers.Dense(2))
    left = widths(edge.prune_channels(model, 0.5, target=target))
    assert all(width % multiple == 0 for width in left)
    assert 0 <= sum(left) - 225 / 2 < multiple


def test_the_original_is_untouched_even_when_the_result_is_trained():
    model = chain((4,), layers.Dense(16), layers.BatchNormalization(), layers.Dense(2))
    config, weights = model.get_config(), model.get_weights()
    pruned = edge.prune_channels(model, 0.5)
    assert isinstance(pruned, keras.Sequential)
    pruned.compile("sgd", "mse")
    pruned.train_on_batch(np.eye(4), np.ones((4, 2)))
    assert model.get_config() == config
    for before, after in zip(weights, model.get_weights(), strict=True):
        np.testing.assert_array_equal(before, after)


def test_names_and_structure_of_inputs_and_outputs_survive(tmp_path):
    a, b = keras.Input((4,), name="a"), keras.Input((3,), name="b")
    hidden = layers.Dense(16)(layers.Concatenate()([a, b]))
    head = keras.Sequential([layers.Dense(16), layers.Dense(2)], name="head")
    model = keras.Model({"a": a, "b": b}, [head(hidden), layers.Dense(1, name="score")(hidden)])
    edge.prune_channels(model, 0.5).save(tmp_path / "pruned.keras")
    pruned = keras.saving.load_model(tmp_path / "pruned.keras")
    pruned.compile("sgd", {"head": "mse", "score": "mse"})
    assert np.isfinite(pruned.test_on_batch(inputs_for(model), [np.ones((4, 2)), np.ones((4, 1))])).all()
    assert widths(pruned) == [8, 8]


class Reverse(keras.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)

    def call(self, x):
        return x[..., ::-1]


class DoubledDense(layers.Dense):
    def call(self, x):
        return super().call(x)[..., ::-1] * 2


@pytest.mark.parametrize(
    "boundary",
    [
        Reverse,
        layers.Softmax,
        layers.UnitNormalization,
        lambda: DoubledDense(16),
        lambda: layers.Lambda(lambda x: keras.ops.cumsum(x, -1)),
        lambda: layers.Activation(lambda x: x - keras.ops.mean(x, -1, keepdims=True)),
        lambda: layers.Permute((2, 1)),
        lambda: layers.BatchNormalization(axis=1),
        lambda: layers.LSTM(16),
        lambda: layers.Normalization(mean=np.arange(16.0).tolist(), variance=[2.0] * 16),
    ],
)
def test_an_unknown_layer_is_a_boundary(boundary):
    model = chain((16, 3), layers.Dense(16), boundary(), layers.Dense(16, name="free"), layers.Dense(2))
    model.layers[-1].kernel.assign(model.layers[-1].kernel * (np.arange(16) % 2)[:, None])
    assert [group.layers for group in edge.channel_groups(model)] == [("free",)]
    pruned = edge.prune_channels(model, 0.5)
    assert widths(pruned) == [8]
    assert_same_function(model, pruned)


def test_a_user_can_describe_their_own_layer():
    class Gain(keras.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)

        def build(self, shape):
            self.gain = self.add_weight(shape=shape[-1:], name="gain")

        def call(self, x):
            return x * self.gain

    def follow(flow):
        flow.weight("gain", 0, flow.input, Role.SCALES)
        return flow.input

    model = chain((3,), layers.Dense(8), Gain(), layers.Dense(2))
    model.layers[1].gain.assign([0, 1, 2, 0, 0, 3, 4, 0])
    assert widths(model) == []
    register(Rule(channels=follow), Gain)
    pruned = edge.prune_channels(model, 0.5)
    assert pruned.layers[1].gain.numpy().tolist() == [1, 2, 3, 4]
    assert_same_function(model, pruned)


def test_a_layer_that_cannot_be_copied_is_not_shared():
    class Opaque(keras.Layer):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner[0]

        def call(self, x):
            return self.inner(x)

    model = chain((3,), layers.Dense(8), layers.Dense(8), Opaque([layers.Dense(2), object()]))
    with pytest.raises(edge.InputError, match="get_config"):
        edge.prune_channels(model, 0.5)
    assert edge.convert(model).checks[0].passed


@pytest.mark.parametrize(
    "middle",
    [
        lambda: [layers.LayerNormalization()],
        lambda: [layers.GroupNormalization(4)],
        lambda: [layers.Conv1D(32, 3, groups=32)],
        lambda: [layers.Flatten(), layers.Dense(96), layers.Reshape((3, 32)), layers.UpSampling1D()],
        lambda: [layers.TimeDistributed(layers.Dense(32))],
        lambda: [kerasml.layers.MaxoutDense(32), kerasml.layers.MaxoutConv1D(32, 3)],
        lambda: [kerasml.layers.WeightNormalization(layers.Conv1D(32, 3))],
    ],
)
def test_channels_are_followed_through(middle):
    model = chain((6, 3), layers.Conv1D(32, 3), *middle(), layers.Conv1D(2, 1))
    assert set(widths(model)) == {32}
    pruned = edge.prune_channels(model, 0.5)
    assert sum(widths(pruned)) == sum(widths(model)) / 2
    assert pruned(inputs_for(model)).shape == model(inputs_for(model)).shape


def test_a_grouped_convolution_on_a_concatenation_keeps_its_groups_equal():
    inputs = keras.Input((5, 3))
    joined = layers.Concatenate()([layers.Dense(4)(inputs), layers.Dense(12)(inputs)])
    grouped = layers.Conv1D(2, 3, groups=2)
    model = randomize(keras.Model(inputs, grouped(joined)))
    grouped.kernel.assign(grouped.kernel * (np.arange(8) % 2)[:, None])
    pruned = edge.prune_channels(model, 0.5, multiple=1)
    assert pruned.layers[-1].kernel.shape == (3, 4, 2)
    assert_same_function(model, pruned)


def test_masks_and_pretrained_embeddings_survive():
    table = np.random.default_rng(0).normal(size=(9, 16)) * (np.arange(16) % 2)
    embedding = layers.Embedding(9, 16, keras.initializers.Constant(table), mask_zero=True)
    model = keras.Sequential(
        [keras.Input((None,), dtype="int32"), embedding, layers.GlobalAveragePooling1D(), layers.Dense(2)]
    )
    pruned = edge.prune_channels(model, 0.5)
    assert widths(pruned) == [8]
    assert_same_function(model, pruned, np.array([[3, 4, 0, 0], [1, 2, 8, 0]]))


@pytest.mark.parametrize("family", ["MobileNetV3Small", "EfficientNetB0", "ResNet50", "ConvNeXtTiny"])
def test_applications(family):
    model = getattr(keras.applications, family)(weights=None, input_shape=(32, 32, 3), classes=3)
    pruned = edge.prune_channels(model, 0.5)
    assert pruned.count_params() < 0.45 * model.count_params()
    assert np.isfinite(pruned(inputs_for(model, 1))).all()


def test_narrow_strided_shortcuts_are_safe_to_train():
    model = chain((16, 16, 3), layers.Conv2D(16, 3), layers.Conv2D(16, 1, strides=2), layers.Dense(2))
    model.layers[1].kernel.assign(model.layers[1].kernel * (np.arange(16) % 2)[:, None])
    pruned = edge.prune_channels(model, 0.25)
    assert kinds(pruned) == ["Conv2D", "MaxPooling2D", "Conv2D", "Dense"]
    assert pruned.layers[2].strides == (1, 1)
    assert_same_function(model, pruned)
    assert "MAX_POOL_2D" not in edge.convert(pruned).ops


def test_a_pruned_resnet_trains_under_onednn(shared):
    script = f"""
import edge, numpy as np
model = edge.prune_channels({str(shared / "models/mlperf_tiny/ic_resnet8.h5")!r}, 0.7, target="cortex-m4")
model.compile("adam", "sparse_categorical_crossentropy")
x = np.random.default_rng(0).uniform(0, 255, (64, 32, 32, 3))
losses = model.fit(x, np.arange(64) % 10, epochs=8, verbose=0).history["loss"]
assert losses[-1] < losses[0]
"""
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_free_dimensions_stay_free_when_there_is_data():
    model = chain((None, 2), layers.Conv1D(16, 3), layers.GlobalMaxPooling1D(), layers.Dense(2))
    x = np.random.default_rng(0).normal(size=(40, 9, 2))
    pruned = edge.prune_channels(model, 0.5, data=x, input_shape=(9, 2), epochs=1)
    assert pruned.input_shape == (None, None, 2) and widths(pruned) == [8]


def test_data_and_recovery_each_help(classifier, digits):
    def accuracy(**settings):
        pruned = edge.prune_channels(classifier, 0.8, multiple=4, **settings)
        assert 24 <= sum(widths(pruned)) < 32
        return np.mean(np.argmax(pruned(digits["test"][0]), -1) == digits["test"][1])

    by_norm, by_data = accuracy(), accuracy(data=digits["train"][0])
    recovered = accuracy(data=digits["train"][0], steps=2, epochs=10)
    assert by_norm + 0.05 < by_data < recovered
    assert recovered > 0.93


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"amount": 1}, "amount.*below 1; received 1"),
        ({"amount": float("nan")}, "amount"),
        ({"amount": 0.5, "importance": "taylor"}, "need examples"),
        ({"amount": 0.5, "target": "toaster"}, "one of phone"),
        ({"amount": 0.5, "steps": 0}, "steps"),
    ],
)
def test_wrong_settings(classifier, settings, message):
    with pytest.raises(edge.InputError, match=message):
        edge.prune_channels(classifier, **settings)
