"""L1, L2 and dropout on a few of scikit-learn's digits, and dropout as an ensemble.

A fifth of the training labels are random, so there is noise to overfit.
L1 drives most weights to nearly zero, and L2 shrinks them all. Dropout trains many thinned networks that
share weights: each is weak alone, their average is better, and one pass with dropout off stands in for it.
"""

import argparse

import keras
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

METHODS = {
    "none": {},
    "L1": {"regularizer": keras.regularizers.L1(2e-3)},
    "L2": {"regularizer": keras.regularizers.L2(2e-2)},
    "dropout": {"rate": 0.5},
}
MEMBERS = 128


def train(x, y, epochs, regularizer=None, rate=0.0):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((64,))])
    for _ in range(2):
        model.add(keras.layers.Dense(128, "relu", kernel_regularizer=regularizer))
        model.add(keras.layers.Dropout(rate))
    model.add(keras.layers.Dense(10, kernel_regularizer=regularizer))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.003), loss, steps_per_execution=10)
    model.fit(x, y, batch_size=30, epochs=epochs, verbose=0)
    return model


def thinned_logits(model, x):
    """The logits of one member of the ensemble: the same units are dropped for every example."""
    for layer in model.layers:
        is_dropout = isinstance(layer, keras.layers.Dropout)
        x = x * layer(np.ones((1, x.shape[-1])), training=True) if is_dropout else layer(x)
    return np.array(x)


def error(logits, y):
    return 100 * np.mean(np.argmax(logits, axis=-1) != y)


def compare(models, x, y, axes):
    for name, model in models.items():
        logits = model(x)
        loss = np.mean(keras.losses.sparse_categorical_crossentropy(y, logits, from_logits=True))
        sizes = np.concatenate([np.abs(w).ravel() for w in model.get_weights() if w.ndim == 2])
        print(
            f"{name:<8} validation error {error(logits, y):4.1f}%   loss {loss:.3f}   "
            f"weight norm {np.linalg.norm(sizes):4.1f}   weights under 0.001: {np.mean(sizes < 1e-3):.0%}"
        )
        axes.ecdf(np.maximum(sizes, 1e-6), label=name)
    axes.set(title="Sizes of the weights", xscale="log", xlabel="|weight|", ylabel="share that is smaller")
    axes.legend()


def show_ensemble(model, x, y, axes):
    members = np.array([thinned_logits(model, x) for _ in range(MEMBERS)])
    # Averaging logits takes the geometric mean of the members' probabilities.
    sizes = 2 ** np.arange(int(np.log2(MEMBERS)) + 1)
    errors = [error(members.reshape(-1, size, *members.shape[1:]).mean(axis=1), y) for size in sizes]
    whole = np.array(model(x))
    agreement = 100 - error(members.mean(axis=0), whole.argmax(axis=-1))
    print(f"one thinned network: {errors[0]:.1f}% error")
    print(f"ensemble of {MEMBERS}: {errors[-1]:.1f}% error")
    print(
        f"dropout off: {error(whole, y):.1f}% error, and the ensemble's answer on {agreement:.1f}% of digits"
    )
    axes.semilogx(sizes, errors, "o-", base=2, label="average of thinned networks")
    axes.axhline(error(whole, y), color="black", linestyle="--", label="one pass with dropout off")
    axes.set(title="Dropout is an ensemble", xlabel="networks averaged", ylabel="validation error, %")
    axes.legend()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train briefly")
    parser.add_argument("--output", default="regularization.png", help="where to save the picture")
    options = parser.parse_args()

    x, y = load_digits(return_X_y=True)
    x, x_validation, y, y_validation = train_test_split(x / 16, y, train_size=300, random_state=0, stratify=y)
    y[::5] = np.random.default_rng(0).integers(10, size=len(y[::5]))
    models = {name: train(x, y, 20 if options.quick else 60, **method) for name, method in METHODS.items()}

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    compare(models, x_validation, y_validation, left)
    show_ensemble(models["dropout"], x_validation, y_validation, right)
    figure.savefig(options.output)
    print(f"Saved {options.output}")


if __name__ == "__main__":
    main()
