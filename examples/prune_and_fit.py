"""Take the steps yourself: prune a regression model, train it with `fit`, and export it for a Cortex-M4."""

import argparse

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_diabetes

import edge

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="diabetes.tflite", help="the file to write")
parser.add_argument("--quick", action="store_true", help="train for less time")
arguments = parser.parse_args()
epochs = 5 if arguments.quick else 15
keras.utils.set_random_seed(0)

x, y = load_diabetes(return_X_y=True)
x, y = x / x.std(0), (y - y.mean()) / y.std()
train, test = (x[:340], y[:340]), (x[340:], y[340:])

inputs = keras.Input((10,))
hidden = layers.Dense(64, activation="relu")(inputs)
hidden = layers.Add()([hidden, layers.Dense(64)(layers.Dense(128, activation="relu")(hidden))])
model = keras.Model(inputs, layers.Dense(1)(hidden))
model.compile("adam", "mse")
model.fit(*train, epochs=epochs, verbose=0)

print(*edge.channel_groups(model), sep="\n")
smaller = edge.prune_channels(model, 0.8, data=train, target="cortex-m4")
smaller.compile(keras.optimizers.Adam(3e-4), "mse")
smaller.fit(*train, epochs=epochs, verbose=0)

for name, version in {"original": model, "pruned": smaller}.items():
    artifact = edge.convert(version, data=train, target="cortex-m4")
    error = np.sqrt(np.mean((artifact.predict(test[0])[:, 0] - test[1]) ** 2))
    print(f"{name}: {len(artifact.content):,} bytes, RMSE {error:.3f}")
artifact.save(arguments.output)
