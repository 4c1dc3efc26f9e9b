"""The time of one optimizer step, against Keras's Adam or, for Lookahead, its inner optimizer.

The update is timed alone and in a graph loop, as a forward pass or a Python call would hide a difference.
The small model is also timed with its forward and backward pass, which is what a user waits for.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from benchmarks.figure import Figure
from kerasml import optimizers

TARGET = 1.2
ROUNDS = 15
SMALL, LARGE = (64, 64, 64, 10), (784, 2048, 2048, 2048, 10)
# The widths of an MLP, the steps in a round (whole Lookahead cycles), and whether gradients are computed.
SETTINGS = {
    "small model, update alone": (SMALL, 500, False),
    "small model, whole training step": (SMALL, 100, True),
    "10M model, update alone": (LARGE, 5, False),
}

momentum = functools.partial(keras.optimizers.SGD, momentum=0.9)
BASELINES = {"Adam": keras.optimizers.Adam, "momentum": momentum}
CONTESTANTS: dict[str, tuple[Callable[[], keras.Optimizer], str]] = {
    "RAdam": (optimizers.RAdam, "Adam"),
    "AdaBelief": (optimizers.AdaBelief, "Adam"),
    "LARS": (optimizers.LARS, "Adam"),
    "TextbookRMSprop": (optimizers.TextbookRMSprop, "Adam"),
    "TextbookAdagrad": (optimizers.TextbookAdagrad, "Adam"),
    "Lookahead(Adam)": (lambda: optimizers.Lookahead("adam"), "Adam"),
    "Lookahead(momentum)": (lambda: optimizers.Lookahead(momentum()), "momentum"),
}


def timer(
    optimizer: keras.Optimizer, widths: tuple[int, ...], steps: int, whole: bool
) -> Callable[[], float]:
    """A warmed-up function that takes `steps` steps and returns the microseconds of one."""
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(width, "relu") for width in widths[1:-1]]
    model = keras.Sequential([keras.Input(widths[:1]), *hidden, keras.layers.Dense(widths[-1])])
    x, y = keras.random.normal((64, widths[0])), keras.random.normal((64, widths[-1]))
    optimizer.build(model.trainable_weights)

    def differentiate() -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = keras.ops.mean(keras.ops.square(model(x) - y))
        return tape.gradient(loss, model.trainable_weights)

    gradients = differentiate()

    @tf.function
    def loop(gradients: list[tf.Tensor]) -> None:
        for _ in tf.range(steps):
            # As in `fit`, one step ends before the next begins.
            tf.autograph.experimental.set_loop_options(parallel_iterations=1)
            optimizer.apply(differentiate() if whole else gradients)

    def measure() -> float:
        start = time.perf_counter()
        loop(gradients)
        int(optimizer.iterations)  # Waits for an accelerator.
        return (time.perf_counter() - start) / steps * 1e6

    measure()
    return measure


def run(data: Path | None) -> list[Figure]:
    figures = []
    for label, setting in SETTINGS.items():
        baselines = {name: timer(make(), *setting) for name, make in BASELINES.items()}
        for name, (make, baseline) in CONTESTANTS.items():
            ours = timer(make(), *setting)
            times = np.array([(ours(), baselines[baseline]()) for _ in range(ROUNDS)])
            ratio = float(np.median(times[:, 0] / times[:, 1]))
            print(f"{name}, {label}: {np.median(times, axis=0).round()} us a step, ours and {baseline}")
            figure = f"{name} step time over {baseline}'s, {label}"
            figures.append(Figure(figure, ratio, 1.0, f"at most {TARGET}", ratio <= TARGET))
    return figures
