"""Optimizers and learning-rate schedules, compared on scikit-learn's digits.

Every run starts from the same weights. Each optimizer gets the best of four rates on the validation split.
The schedules all drive momentum, at a high rate that is scaled up from a smaller batch's.
"""

import argparse
import functools

import keras
import matplotlib.pyplot as plt
from keras.optimizers import schedules
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from kerasml import optimizers

BATCH_SIZE = 64
ADAPTIVE_RATES, PLAIN_RATES = (0.003, 0.001, 0.01, 0.03), (0.1, 0.03, 0.3, 1.0)

momentum = functools.partial(keras.optimizers.SGD, momentum=0.9)
OPTIMIZERS = {
    "SGD": (keras.optimizers.SGD, PLAIN_RATES),
    "Momentum": (momentum, PLAIN_RATES),
    "Adam": (keras.optimizers.Adam, ADAPTIVE_RATES),
    "TextbookAdagrad": (optimizers.TextbookAdagrad, ADAPTIVE_RATES),
    "TextbookRMSprop": (optimizers.TextbookRMSprop, ADAPTIVE_RATES),
    "RAdam": (optimizers.RAdam, ADAPTIVE_RATES),
    "AdaBelief": (optimizers.AdaBelief, ADAPTIVE_RATES),
    "LARS": (functools.partial(optimizers.LARS, trust_coefficient=0.02), PLAIN_RATES),
    "Lookahead(Adam)": (lambda rate: optimizers.Lookahead(keras.optimizers.Adam(rate)), ADAPTIVE_RATES),
}


def make_schedules(steps):
    rate = optimizers.LinearScaling(0.05, batch_size=BATCH_SIZE, base_batch_size=16)
    peak, warmup = float(rate(0)), steps // 5
    return {
        "constant": rate,
        "cosine": schedules.CosineDecay(peak, steps),
        "warm-up": optimizers.WarmUp(rate, warmup),
        "warm-up, cosine": optimizers.WarmUp(schedules.CosineDecay(peak, steps - warmup), warmup),
    }


def train(optimizer, data, epochs):
    """Return the history of one run."""
    x, x_validation, y, y_validation = data
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(64, "relu") for _ in range(3)]
    model = keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(10, "softmax")])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], steps_per_execution=32)
    validation = {"validation_data": (x_validation, y_validation), "validation_freq": epochs}
    return model.fit(x, y, BATCH_SIZE, epochs, verbose=0, **validation).history


def show(name, history, axes):
    print(
        f"{name:<28} loss {history['loss'][-1]:.4f}   validation accuracy {history['val_accuracy'][-1]:.3f}"
    )
    axes.semilogy(range(1, len(history["loss"]) + 1), history["loss"], label=name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly, at one rate each")
    parser.add_argument("--output", default="optimizers.png", help="where to save the picture")
    options = parser.parse_args()
    epochs = 4 if options.quick else 20

    x, y = load_digits(return_X_y=True)
    data = train_test_split(x / 16, y, train_size=21 * BATCH_SIZE, random_state=0, stratify=y)
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")

    for name, (make, rates) in OPTIMIZERS.items():
        runs = {rate: train(make(rate), data, epochs) for rate in (rates[:1] if options.quick else rates)}
        best = max(runs, key=lambda rate: runs[rate]["val_accuracy"][-1])
        show(f"{name}, {best}", runs[best], left)

    steps = epochs * len(data[0]) // BATCH_SIZE
    for name, schedule in make_schedules(steps).items():
        middle.plot([float(schedule(step)) for step in range(steps)], label=name)
        show(name, train(momentum(schedule), data, epochs), right)

    left.set(title="Optimizers, at the best rate tried", xlabel="epoch", ylabel="training loss")
    middle.set(title="Schedules", xlabel="step", ylabel="learning rate")
    right.set(title="Momentum on each schedule", xlabel="epoch", ylabel="training loss")
    for axes in (left, middle, right):
        axes.legend(fontsize="small")
    for axes in (left, right):
        axes.xaxis.get_major_locator().set_params(integer=True)
    figure.savefig(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
