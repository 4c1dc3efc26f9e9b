"""What a student is asked to match, for each kind of output."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from edge.measure.tasks import Task

_TINY = 1e-30


@dataclass(frozen=True)
class Objective:
    """The loss on one output (Hinton et al., 2015).

    Attributes:
        activation: What the student's output has had taken off its end: "softmax", "sigmoid" or None.
        variance: That of the teacher's output, which frees a regression's loss from its units.
    """

    task: Task
    activation: str | None
    temperature: float
    variance: float

    def targets(self, labels: np.ndarray | None, teacher: np.ndarray) -> tuple[np.ndarray, ...]:
        """The teacher's outputs, and the labels if they are to be used."""
        teacher = teacher.astype("float32")
        return (teacher, self.task.targets(labels).astype("float32")) if self.task.labelled else (teacher,)

    def __call__(self, targets: tuple[Any, ...], student: Any) -> Any:
        teacher, *labels = targets
        student = ops.reshape(student, (-1, *self.task.port.shape))
        if self.task.kind == "values":
            student = keras.activations.get(self.activation)(student)
            return sum(ops.mean(ops.square(student - wanted)) for wanted in targets) / self.variance
        teacher = self._logits(teacher, self.task.port.activation)
        student = self._logits(student, None if self.activation else self.task.port.activation)
        soft = keras.distillation.LogitsDistillation(self.temperature, loss="categorical_crossentropy")
        loss = soft.compute_loss(teacher, student)
        for classes in labels:
            if self.task.kind == "classes" and self.task.port.activation == "sigmoid":
                classes = ops.one_hot(ops.cast(classes, "int32"), self.task.width)
            hard = keras.losses.sparse_categorical_crossentropy(classes, student, from_logits=True)
            loss += ops.mean(hard)
        return loss

    def _logits(self, outputs: Any, activation: str | None) -> Any:
        """Undo `activation`, and write each yes-or-no channel as a choice between two classes."""
        if activation == "softmax":
            return ops.log(outputs + _TINY)
        if activation == "sigmoid":
            return ops.log(ops.stack([1 - outputs, outputs], axis=-1) + 1e-7)
        is_binary = self.task.kind == "binary" or self.task.port.activation == "sigmoid"
        return ops.stack([ops.zeros_like(outputs), outputs], axis=-1) if is_binary else outputs
