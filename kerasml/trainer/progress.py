"""How far training has come, so that a saved run goes on from the same batch."""

from dataclasses import dataclass, field

import numpy as np

from kerasml.trainer.callback_states import CallbackStates


@dataclass
class Progress:
    """The position in the epochs and in the data. They differ when `steps_per_epoch` is given."""

    epoch: int = 0
    step: int = 0
    passes: int = 0  # Passes over the data that are behind us, in every `fit` so far.
    first_pass: int = 0  # The pass with which this run began.
    batch: int = 0  # Batches taken from the current pass.
    length: int = 0  # Batches in a pass, or 0 if that is not known.
    restored: bool = False
    metric_values: list[np.ndarray] = field(default_factory=list)  # Of an epoch that was saved half done.
    callbacks: CallbackStates = field(default_factory=CallbackStates)

    COUNTERS = ("epoch", "step", "passes", "first_pass", "batch", "length")

    def begin(self, epoch: int, length: int, *, can_seek: bool) -> bool:
        """Set up a `fit` that starts at `epoch`, and tell whether it continues the earlier run."""
        # Without a file in between, an unfinished epoch was abandoned, and a stream has its own position.
        resumes = (
            (epoch, length) == (self.epoch, self.length)
            and (self.epoch, self.step) != (0, 0)
            and (self.restored or (can_seek and self.step == 0))
        )
        if not resumes:
            if self.batch:
                self.end_pass()
            self.epoch, self.step, self.first_pass, self.length = epoch, 0, self.passes, length
            self.metric_values = []
        self.restored = False
        return resumes

    def end_pass(self) -> None:
        self.passes, self.batch = self.passes + 1, 0
