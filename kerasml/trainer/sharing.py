"""Loading functional models that have a layer in common.

A model's config numbers the calls of each layer from 0, and Keras looks them up among all the layer's calls.
The second model to be loaded would thus be wired to the first one's tensors.
"""

from typing import Any

import keras

from kerasml import _private


def deserialize(config: Any) -> Any:
    """`deserialize_keras_object`, for a config in which shared objects are marked."""
    _load_graphs(config)
    return keras.saving.deserialize_keras_object(config)


def _load_graphs(config: Any) -> None:
    """Load each functional model, innermost first. Keras keeps a marked object for its later mentions."""
    if isinstance(config, list | dict):
        for child in config.values() if isinstance(config, dict) else config:
            _load_graphs(child)
    if not isinstance(config, dict) or "shared_object_id" not in config:
        return
    if "output_layers" not in (graph := config["config"]):
        return
    earlier = {
        layer["name"]: _private.call_count(keras.saving.deserialize_keras_object(layer))
        for layer in graph["layers"]
        if "shared_object_id" in layer and layer["class_name"] != "InputLayer"
    }
    layers = [layer | {"inbound_nodes": _shift(layer["inbound_nodes"], earlier)} for layer in graph["layers"]]
    graph = graph | {"layers": layers, "output_layers": _shift(graph["output_layers"], earlier)}
    keras.saving.deserialize_keras_object(config | {"config": graph})


def _shift(value: Any, earlier: dict[str, int]) -> Any:
    """Add the layer's earlier calls to each `[layer name, call, output]` within the value."""
    match value:
        case [str(name), int(call), int(output)] if name in earlier:
            return [name, call + earlier[name], output]
        case list():
            return [_shift(item, earlier) for item in value]
        case dict():
            return {key: _shift(item, earlier) for key, item in value.items()}
    return value
