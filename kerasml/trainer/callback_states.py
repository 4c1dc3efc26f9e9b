"""What callbacks have learned so far in a run, such as the best epoch, kept in the model's checkpoints."""

import collections
import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras.callbacks import BackupAndRestore, Callback, EarlyStopping, ModelCheckpoint, ReduceLROnPlateau

States = dict[str, dict[str, Any]]

_KERAS_ATTRIBUTES = {
    EarlyStopping: ("best", "best_epoch", "best_weights", "wait"),
    ReduceLROnPlateau: ("best", "cooldown_counter", "wait"),
}


def saved_attributes(callback: Callback) -> tuple[str, ...]:
    """The attributes that a callback lists in `saved_attributes`, or that we know for one of Keras's."""
    known = [
        name for kind, names in _KERAS_ATTRIBUTES.items() if isinstance(callback, kind) for name in names
    ]
    if isinstance(callback, ModelCheckpoint) and callback.save_best_only:
        known.append("best")
    return (*known, *getattr(callback, "saved_attributes", ()))


def checkpoints_last(callbacks: Sequence[Callback]) -> list[Callback]:
    """Move checkpoints behind the callbacks whose state they save, which would otherwise be an epoch old."""
    end = max(
        (index + 1 for index, callback in enumerate(callbacks) if saved_attributes(callback)), default=0
    )

    def rank(callback: Callback) -> int:
        if not isinstance(callback, ModelCheckpoint | BackupAndRestore):
            return 0
        return 1 if saved_attributes(callback) else 2

    return [*sorted(callbacks[:end], key=rank), *callbacks[end:]]


class CallbackStates:
    """The state of a running `fit`'s callbacks, or else of those of an interrupted or a loaded one."""

    def __init__(self) -> None:
        self._running: dict[str, Callback] = {}
        self._stored: States = {}

    @contextlib.contextmanager
    def following(self, callbacks: Sequence[Callback], *, resumes: bool) -> Iterator[None]:
        """Follow the callbacks through a `fit`. One that resumes first gives them the stored state."""
        seen: collections.Counter[str] = collections.Counter()
        for callback in filter(saved_attributes, callbacks):
            kind = type(callback)
            # The best value of one metric must not be taken for that of another.
            name = f"{kind.__module__.partition('.')[0]} {kind.__name__} {getattr(callback, 'monitor', '')}"
            seen[name] += 1
            self._running[f"{name} {seen[name]}"] = callback
        for key, callback in self._running.items() if resumes else ():
            for attribute, value in self._stored.get(key, {}).items():
                setattr(callback, attribute, value)
        self._stored = {}
        try:
            yield
        except BaseException:
            self._stored = self._current()
            raise
        finally:
            self._running = {}

    def save(self, store: Any) -> None:
        """Write JSON with the arrays beside it, as a pickle would run code on loading."""
        arrays: list[np.ndarray] = []

        def set_aside(value: Any) -> dict[str, int]:
            if not isinstance(value, np.ndarray | np.generic) and not keras.ops.is_tensor(value):
                raise TypeError(
                    "Expected `saved_attributes` to hold numbers, strings, arrays, and lists or dicts of "
                    f"them. Received: {value!r}"
                )
            arrays.append(keras.ops.convert_to_numpy(value))
            return {"__array__": len(arrays) - 1}

        store["callbacks"] = np.frombuffer(json.dumps(self._current(), default=set_aside).encode(), "uint8")
        for index, array in enumerate(arrays):
            store[f"callback_{index}"] = array

    def load(self, store: Any) -> None:
        def fetch(entry: dict[str, Any]) -> Any:
            return np.array(store[f"callback_{entry['__array__']}"])[()] if "__array__" in entry else entry

        self._stored = json.loads(np.array(store["callbacks"]).tobytes(), object_hook=fetch)

    def _current(self) -> States:
        return {
            key: {attribute: getattr(callback, attribute) for attribute in saved_attributes(callback)}
            for key, callback in self._running.items()
        } or self._stored
