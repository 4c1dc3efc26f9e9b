"""What Keras leaves out of a saved model: a custom `__init__` and `compile`, random state, and progress."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from kerasml import _private
from kerasml.trainer import sharing
from kerasml.trainer.progress import Progress

FORMAT_VERSION = 1


@dataclass(frozen=True)
class _Call:
    """The arguments of a call. Keras would track, and save again, those in a bare list or dict."""

    method: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def serialize(self) -> dict[str, Any]:
        parameters = list(inspect.signature(self.method).parameters.values())[1:]
        names = [
            parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ]
        if len(self.args) <= len(names):
            values = dict(zip(names, self.args, strict=False)) | self.kwargs
        else:
            values = {"*args": list(self.args)} | self.kwargs
        return {name: keras.saving.serialize_keras_object(value) for name, value in values.items()}


def _replay(function: Callable[..., Any], config: dict[str, Any]) -> Any:
    kwargs = {name: sharing.deserialize(value) for name, value in config.items()}
    return function(*kwargs.pop("*args", ()), **kwargs)


class Reconstructible(keras.Model):
    """A model that is rebuilt by repeating the calls to `__init__` and `compile`, whatever they take."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        instance = super().__new__(cls)
        object.__setattr__(instance, "_init_call", _Call(cls.__init__, args, kwargs))
        return instance

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if (method := vars(cls).get("compile")) is None:
            return

        @functools.wraps(method)
        def compile(self: Reconstructible, *args: Any, **kwargs: Any) -> None:
            method(self, *args, **kwargs)
            # The outermost override returns last, so it is the user's call that remains.
            self._compile_call = _Call(method, args, kwargs)

        cls.compile = compile

    def get_config(self) -> dict[str, Any]:
        # Keras marks an object as shared once it meets it again, and by then the first mention may have been
        # copied. After one pass, it marks them all: a layer of two networks, or a network's own optimizer.
        self._init_call.serialize()
        return self._init_call.serialize()

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return _replay(cls, config)

    def get_compile_config(self) -> dict[str, Any]:
        return {"arguments": self._compile_call.serialize()} if self.compiled else {}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        _replay(self.compile, config["arguments"])


def random_state(model: keras.Model) -> list[keras.Variable]:
    """The state of every seed generator in the model."""
    weights = {id(weight) for weight in model.weights}
    return list({id(v): v for v in model.variables if id(v) not in weights}.values())


def save_state(model: keras.Model, progress: Progress, store: Any) -> None:
    """Write the trainer's own weights, the random state and the run's progress to a Keras weights store."""
    store["version"] = np.array(FORMAT_VERSION)
    store["progress"] = np.array([getattr(progress, name) for name in Progress.COUNTERS], "int64")
    metrics = progress.metric_values or (model.metrics_variables if progress.step else [])
    groups = {"weight": _private.own_weights(model), "random": random_state(model), "metric": metrics}
    for group, values in groups.items():
        for index, value in enumerate(values):
            store[f"{group}_{index}"] = keras.ops.convert_to_numpy(value)
    progress.callbacks.save(store)


def load_state(model: keras.Model, progress: Progress, store: Any) -> None:
    """Read what `save_state` wrote."""
    keys = list(store.keys())
    if "version" not in keys:
        raise ValueError(
            "Expected a file that a Trainer saved. For a plain model's, use `trainer.model.load_weights`."
        )
    if (version := int(store["version"][()])) != FORMAT_VERSION:
        raise ValueError(f"Expected Trainer format {FORMAT_VERSION}. Received: format {version}")

    def read(group: str) -> list[np.ndarray]:
        count = sum(key.startswith(f"{group}_") for key in keys)
        return [np.array(store[f"{group}_{index}"]) for index in range(count)]

    for group, variables in {"weight": _private.own_weights(model), "random": random_state(model)}.items():
        if len(values := read(group)) != len(variables):
            raise ValueError(
                f"Expected {len(variables)} {group} variables in the file. Received: {len(values)}"
            )
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
    for name, counter in zip(Progress.COUNTERS, np.array(store["progress"]).tolist(), strict=True):
        setattr(progress, name, counter)
    progress.metric_values, progress.restored = read("metric"), True
    progress.callbacks.load(store)


def save_optimizer_plan(model: keras.Model, store: Any) -> None:
    """Note what each optimizer is built for: Keras skips one that is built otherwise when it is loaded."""
    places = {id(weight): place for place, weight in enumerate(model.weights)}
    for name, optimizer in model.optimizers.items():
        weights = _private.built_for(optimizer) if optimizer.built else []
        store[f"weights_of_{name}"] = np.array([places.get(id(weight), -1) for weight in weights], "int64")
    unused = [index for index, network in _compiled_networks(model) if not network.optimizer.built]
    store["unused_optimizers"] = np.array(unused, "int64")


def planned_weights(model: keras.Model, store: Any, name: str) -> list[keras.Variable]:
    """The weights that the saved optimizer was built for, which may include some that were frozen later."""
    places = np.array(store[key]).tolist() if (key := f"weights_of_{name}") in store else []
    weights = dict(enumerate(model.weights))
    return [weights[place] for place in places if place in weights]


def reset_unused_optimizers(model: keras.Model, store: Any) -> None:
    """Keras builds a compiled network's optimizer on loading, and would warn that its state is missing."""
    unused = np.array(store["unused_optimizers"]).tolist()
    for index, network in _compiled_networks(model):
        if index in unused and network.optimizer.built and not int(network.optimizer.iterations):
            network.optimizer = type(network.optimizer).from_config(network.optimizer.get_config())


def _compiled_networks(model: keras.Model) -> list[tuple[int, keras.Model]]:
    layers = enumerate(_private.all_layers(model)[1:])
    return [(index, layer) for index, layer in layers if getattr(layer, "optimizer", None) is not None]
