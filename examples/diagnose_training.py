"""Diagnose a deep network that does not train, cure it, and check the result, on scikit-learn's 8x8 digits.

Prints each verdict and saves its plot: `python examples/diagnose_training.py [--quick] [--output FOLDER]`.
"""

import argparse
from pathlib import Path

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import kerasml
from kerasml import callbacks, diagnose


def classifier(depth: int, activation: str, rate: float = 0.01) -> kerasml.Trainer:
    hidden = [keras.layers.Dense(32, activation) for _ in range(depth)]
    trainer = kerasml.Trainer(keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(10)]))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # These runs are over before XLA would have repaid its compilation.
    trainer.compile(keras.optimizers.SGD(rate, momentum=0.9), loss, metrics=["accuracy"], jit_compile=False)
    return trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly, and skip the comparisons")
    parser.add_argument("--output", type=Path, default=Path("diagnosis"), help="the folder for the plots")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    def show(name: str, diagnosis: diagnose.Diagnosis) -> None:
        print(f"\n== {name}\n{diagnosis}")
        diagnosis.plot(options.output / f"{name}.png")

    keras.utils.set_random_seed(0)
    images, labels = load_digits(return_X_y=True)
    x, x_validation, y, y_validation = train_test_split(images / 16, labels, random_state=0)
    recipe = {
        "epochs": 3 if options.quick else 40,
        "validation_data": (x_validation, y_validation),
        "verbose": 0,
    }

    monitor = callbacks.GradientMonitor(x, y, period=10, verbose=0)
    deep = classifier(10, "sigmoid").fit(x, y, callbacks=[monitor], **recipe)
    shallow = classifier(1, "sigmoid").fit(x, y, **recipe)
    show("sigmoid_losses", diagnose.losses(deep, shallower=shallow))
    show("sigmoid_layers", monitor.diagnosis())

    cured, finder = classifier(10, "leaky_relu"), callbacks.LearningRateFinder(min_rate=1e-4, steps=400)
    cured.fit(x, y, epochs=10, callbacks=[finder], verbose=0)
    show("learning_rate", sweep := finder.diagnosis())
    cured.optimizer.learning_rate = sweep.learning_rate or 0.01
    history = cured.fit(x, y, callbacks=[callbacks.EarlyStopping()], **recipe)
    inverted = cured.evaluate(1 - x_validation, y_validation, verbose=0)[0]  # Black on white, by mistake.
    show("cured_losses", diagnose.losses(history, target_loss=0.3, deployment_loss=inverted))
    if options.quick:
        return

    show("curvature", diagnose.curvature(cured, x, y))
    small, large = classifier(2, "tanh", 0.05), classifier(2, "tanh", 0.05)
    large.model.set_weights(small.model.get_weights())
    for trainer, batch_size in ((small, 16), (large, len(x))):
        # Sharpness changes as the loss falls, so both go down to the same loss.
        while trainer.evaluate(x, y, batch_size=len(x), verbose=0)[0] > 0.02:
            trainer.fit(x, y, batch_size=batch_size, epochs=1 + batch_size // 100, verbose=0)
    show("sharpness", diagnose.sharpness(small, large, x, y))
    candidates = {f"{depth} hidden": lambda depth=depth: classifier(depth, "relu") for depth in (0, 1, 3)}
    show("cross_validation", diagnose.cross_validate(candidates, x, y, monitor="accuracy", epochs=20))


if __name__ == "__main__":
    main()
