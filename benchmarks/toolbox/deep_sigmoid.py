"""A deep sigmoid network that does not train, the monitor's verdict on it, and four activations that cure it.

All have the same depth, width, initialization and recipe.
"""

from collections.abc import Callable
from pathlib import Path

import keras
from keras import layers

import kerasml
from benchmarks.figure import Figure
from benchmarks.toolbox import digits
from kerasml.diagnose.layer_health import FACTOR, LayerHealth

DEPTH, UNITS, EPOCHS, RATE = 10, 128, 5, 0.01
FAILED, CURED = 80.0, 5.0

CURES: dict[str, Callable[[], list[keras.Layer]]] = {
    "ReLU": lambda: [layers.Dense(UNITS, "relu")],
    "Leaky ReLU": lambda: [layers.Dense(UNITS), layers.LeakyReLU()],
    "PReLU": lambda: [layers.Dense(UNITS), kerasml.layers.PReLU()],
    "Maxout": lambda: [kerasml.layers.MaxoutDense(UNITS, 2)],
}


def train_and_test(
    block: Callable[[], list[keras.Layer]], train: digits.Examples, test: digits.Examples
) -> tuple[float, LayerHealth]:
    """The test error in percent, and the monitor's diagnosis."""
    keras.utils.set_random_seed(0)
    hidden = [layer for _ in range(DEPTH) for layer in block()]
    trainer = kerasml.Trainer(
        keras.Sequential([keras.Input((28, 28)), layers.Flatten(), *hidden, layers.Dense(10)])
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trainer.compile(keras.optimizers.SGD(RATE, momentum=0.9), loss, metrics=["accuracy"])
    monitor = kerasml.callbacks.GradientMonitor(*train)
    trainer.fit(*train, batch_size=128, epochs=EPOCHS, callbacks=[monitor], verbose=0)
    return 100 * (1 - trainer.evaluate(*test, batch_size=500, verbose=0)[1]), monitor.diagnosis()


def run(data: Path | None) -> list[Figure]:
    train, test = digits.load("train", data), digits.load("test", data)
    failure, diagnosis = train_and_test(lambda: [layers.Dense(UNITS, "sigmoid")], train, test)
    figures = [
        Figure(
            f"{DEPTH} sigmoid layers, MNIST test error %", failure, None, f"over {FAILED}", failure > FAILED
        ),
        Figure(
            f"Their gradient, first layers over last (verdict: {diagnosis.verdict})",
            diagnosis.gradient_ratio,
            None,
            f"vanishing gradients: under {1 / FACTOR}",
            diagnosis.verdict == "vanishing gradients",
        ),
    ]
    for name, block in CURES.items():
        error, diagnosis = train_and_test(block, train, test)
        title = f"{DEPTH} {name} layers, test error % (verdict: {diagnosis.verdict}; baseline: sigmoid)"
        cured = error <= CURED and diagnosis.verdict == "healthy"
        figures.append(Figure(title, error, failure, f"at most {CURED}, and healthy", cured))
    return figures
