"""How many steps to take before the callbacks are called again."""

from collections.abc import Iterable

import keras

EXECUTION_SECONDS = 0.05
_MOST_STEPS = 1024
_WORKER_STEPS = 32


def needs_every_batch(callback: keras.callbacks.Callback, phase: str) -> bool:
    """Whether the callback has a batch hook for this phase, and has not set `every_batch = False`."""
    if not getattr(callback, "every_batch", True) or type(callback) is keras.callbacks.ProgbarLogger:
        return False
    if type(callback) in (keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore):
        return phase == "train" and callback.save_freq != "epoch"
    hooks = [f"on_{phase}_batch_begin", f"on_{phase}_batch_end"]
    hooks += ["on_batch_begin", "on_batch_end"] if phase == "train" else []
    return any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(keras.callbacks.Callback, hook)
        for hook in hooks
    )


class Pace:
    """The steps of the next execution: a fixed number, or as many as take `EXECUTION_SECONDS`."""

    def __init__(
        self, fixed: int | None, callbacks: Iterable[keras.callbacks.Callback], phase: str, *, workers: bool
    ) -> None:
        if fixed is None and any(needs_every_batch(callback, phase) for callback in callbacks):
            fixed = 1
        elif fixed is None and workers:
            fixed = _WORKER_STEPS  # Workers must pause at the same steps, and their clocks differ.
        self._adapts = fixed is None
        self.steps = fixed or 1

    def record(self, steps: int, seconds: float) -> None:
        if self._adapts and steps:
            affordable = int(steps * EXECUTION_SECONDS / max(seconds, 1e-6))
            self.steps = max(1, min(affordable, _MOST_STEPS))
