"""Finding the optimizers whose learning rate a callback sets."""

import keras

from kerasml.trainer import Trainer


def settable_optimizers(callback: keras.callbacks.Callback) -> list[keras.Optimizer]:
    """Every optimizer of the callback's model. One with a schedule is refused before training begins."""
    model = callback.model
    optimizers = list(model.optimizers.values()) if isinstance(model, Trainer) else [model.optimizer]
    for optimizer in optimizers:
        if not isinstance(optimizer.learning_rate, keras.Variable):
            raise ValueError(
                f"Expected a number as the optimizer's `learning_rate`, which {type(callback).__name__} "
                f"sets. Received: {optimizer.name}, with a schedule."
            )
    return optimizers
