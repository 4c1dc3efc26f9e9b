"""Train a network on handwritten digits, compress it, and run the file."""

import argparse

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_digits

import edge

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="compressed", help="the folder to write into")
parser.add_argument("--quick", action="store_true", help="take seconds, and compress little")
arguments = parser.parse_args()
keras.utils.set_random_seed(0)

x, y = load_digits(return_X_y=True)
order = np.random.default_rng(0).permutation(len(x))
train, validation, test = ((x[rows] / 16, y[rows]) for rows in np.split(order, [1000, 1500]))

model = keras.Sequential(
    [
        keras.Input((64,)),
        layers.Dense(256, activation="relu"),
        layers.Dense(256, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(*train, epochs=5 if arguments.quick else 30, verbose=0)

result = edge.compress(
    model,
    train,
    validation_data=validation,
    test_data=test,
    max_drop=2,
    time_budget="10s" if arguments.quick else "1m",
)
print("Wrote", *result.save(arguments.output))

answers = result.artifact.predict(test[0]).argmax(-1)
print(f"{len(result.artifact.content):,} bytes, {np.mean(answers == test[1]):.1%} right")
