import keras
import numpy as np
import pytest
from keras import layers

import edge
from edge.load.model import as_model
from tests.edge.helpers import assert_same_function, chain


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_both_formats_open_and_damage_is_named(tmp_path, name):
    model, path = chain((4,), layers.Dense(2)), tmp_path / name
    model.save(path)
    assert_same_function(model, edge.load_model(path))
    for content, message in [
        (path.read_bytes()[:-300], "cut short"),
        (b"", "empty"),
        (b"hello", "not a Keras model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(edge.InputError, match=message):
            edge.load_model(path)


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_code_in_a_file_is_not_run(tmp_path, name):
    marker = tmp_path / "ran"
    chain(
        (4,), layers.Lambda(lambda x, path=str(marker): (__import__("pathlib").Path(path).touch(), x)[1])
    ).save(tmp_path / name)
    marker.unlink(missing_ok=True)
    with pytest.raises(edge.InputError, match="Lambda layer with Python code"):
        edge.load_model(tmp_path / name)
    assert not marker.exists()


def test_other_mistakes_are_named(tmp_path):
    class Mine(keras.Layer):
        def call(self, x):
            return x

    model = chain((4,), layers.Dense(2))
    model.save_weights(tmp_path / "model.weights.h5")
    model.save(tmp_path / "old.h5")
    (tmp_path / "old.h5").rename(tmp_path / "old.keras")
    chain((4,), Mine()).save(tmp_path / "custom.keras")
    cases = {
        "model.weights.h5": "no architecture",
        "old.keras": "Rename it",
        "custom.keras": "Mine.*custom_objects",
    }
    for name, message in (cases | {"absent.keras": "does not exist", "": "not a .keras"}).items():
        with pytest.raises(edge.InputError, match=message):
            edge.load_model(tmp_path / name)


def test_a_diverged_model_is_refused():
    model = chain((4,), layers.Dense(2, name="broken"))
    model.layers[0].bias.assign([0, np.nan])
    with pytest.raises(edge.InputError, match="broken/bias"):
        as_model(model)
