"""Looking inside any model, whether functional, nested or subclassed, without changing it."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from kerasml import _private
from kerasml.trainer import Trainer


@contextlib.contextmanager
def untouched(model: keras.Model, values: Iterable[tuple[keras.Variable, Any]] = ()) -> Iterator[None]:
    """Run the model with other `values` for some variables, and discard whatever it assigns.

    Mixed precision is off meanwhile, as small gradients would underflow and be taken for none.
    """
    mixed = [(layer, layer.dtype_policy) for layer in _private.all_layers(model)]
    mixed = [(layer, policy) for layer, policy in mixed if policy.name.startswith("mixed_")]
    mapping = [*((variable, variable) for variable in model.variables), *values]
    try:
        for layer, _ in mixed:
            layer.dtype_policy = "float32"
        with keras.StatelessScope(mapping, collect_losses=True):
            yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy


@contextlib.contextmanager
def intercepted(layers: Iterable[keras.Layer], hook: Callable[..., Any]) -> Iterator[None]:
    """Run `hook(layer, call, *args, **kwargs)` in place of each layer's `call(*args, **kwargs)`."""
    with contextlib.ExitStack() as stack:
        for layer in layers:
            attributes = vars(layer)
            if "call" in attributes:
                stack.callback(attributes.__setitem__, "call", attributes["call"])
            else:
                stack.callback(attributes.pop, "call")
            attributes["call"] = functools.partial(hook, layer, layer.call)
        yield


def objectives(model: keras.Model, batch: Any, *, training: bool) -> list[tuple[Any, list[keras.Layer]]]:
    """Each loss that `fit` minimizes on this batch, regularizers included, and the networks it trains."""
    if not model.compiled:
        raise ValueError(f"Expected a compiled model, as its loss is needed. Call `compile` on {model.name}.")
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(_private.restore_nones(batch))
    if isinstance(model, Trainer):
        losses, networks = model.batch_losses(x, y, sample_weight, training), model.networks()
        return [(loss, keras.tree.flatten(networks[name])) for name, loss in losses.items()]
    loss = _private.model_loss(model, x, y, model(x, training=training), sample_weight, training)
    return [(keras.ops.sum(loss), [model])]
