"""Runs the distributed cases in a process of its own: `python -m MODULE FOLDER mirrored|workers`."""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

import kerasml
from tests.kerasml.trainer.cases import adversaries, network, regression


def outcome(trainer, *data, **kwargs):
    history = trainer.fit(*data, epochs=2, verbose=0, **kwargs).history
    return {"weights": trainer.get_weights(), "logs": [history[name] for name in sorted(history)]}


def clipped(scope, folder):
    """Shuffled, weighted, regularized and clipped. The last batch has one row, so one replica has none."""
    x, y = regression(29)
    with scope():
        trainer = kerasml.Trainer(network(kernel_regularizer="l2"), seed=1)
        trainer.compile(
            keras.optimizers.SGD(0.1, global_clipnorm=1.0), "mse", metrics=["mae"], jit_compile=False
        )
    result = outcome(trainer, x, y, batch_size=7, sample_weight=np.linspace(0, 2, 29), validation_data=(x, y))
    return result | {"predictions": [trainer.predict(x, batch_size=7, verbose=0)]}


def summed(scope, folder):
    """A summed loss, weight decay and synchronized batch statistics, from a dataset."""
    with scope():
        trainer = kerasml.Trainer(network(layers.BatchNormalization(synchronized=True, momentum=0.5)))
        optimizer = keras.optimizers.SGD(0.01, momentum=0.5, weight_decay=0.1)
        trainer.compile(optimizer, keras.losses.MeanSquaredError("sum"), jit_compile=False)
    return outcome(trainer, tf.data.Dataset.from_tensor_slices(regression(27)).batch(8))


def two_networks(scope, folder):
    with scope():
        trainer = adversaries(noise=0.0, seed=1)
        trainer.compile(0.01, jit_compile=False)
    return outcome(trainer, *regression(), batch_size=9)


def overflow(scope, folder):
    """Just the second replica's rows overflow in float16, and every replica must skip the step."""
    x, y = regression(8)
    y[4:] = 1e6
    with scope():
        trainer = kerasml.Trainer(network(dtype="mixed_float16"))
        trainer.compile(
            keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 16.0), "mse", jit_compile=False
        )
    trainer.fit(x, y, shuffle=False, verbose=0)
    return {"weights": trainer.get_weights(), "scale": [trainer.optimizer.dynamic_scale.numpy()]}


def accumulated(scope, folder):
    """Accumulation with decay, clipping and a schedule that branches, inside two wrappers."""
    with scope():
        rate = keras.optimizers.schedules.CosineDecay(0.05, 10, warmup_target=0.1, warmup_steps=3)
        inner = keras.optimizers.SGD(rate, 0.5, weight_decay=0.1, clipnorm=1.0, gradient_accumulation_steps=3)
        optimizer = keras.optimizers.LossScaleOptimizer(kerasml.optimizers.Lookahead(inner, 2), 4.0)
        trainer = kerasml.Trainer(network(), seed=1)
        trainer.compile(optimizer, "mse", jit_compile=False)
    return outcome(trainer, *regression(), batch_size=8)


COMPARED = (clipped, summed, accumulated, two_networks, overflow)


def resumed(scope, folder):
    """The weights at the end of a run, and at the end of the same run resumed from its checkpoint."""
    with scope():
        trainer = kerasml.Trainer(network(layers.Dropout(0.3), layers.BatchNormalization()))
        trainer.compile("adam", "mse")
    data = {"x": regression()[0], "y": regression()[1], "batch_size": 8, "validation_split": 0.2}
    first = outcome(trainer, **data, callbacks=[keras.callbacks.ModelCheckpoint(folder / "{epoch}.keras")])
    with scope():
        trainer = keras.saving.load_model(folder / "1.keras")
    return first, outcome(trainer, **data, initial_epoch=1)


def noise(scope, folder):
    """The variance of one random draw on each replica, and the steps taken when just one worker stops."""

    class Noisy(kerasml.Trainer):
        def compute_losses(self, x, y, sample_weight, training):
            draw = keras.random.normal((), seed=self.seed_generator)
            self.report("draw", draw)
            self.report("square", ops.square(draw))
            return self.model(x)

    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = folder.name == "0"

    with scope():
        trainer = Noisy(keras.Sequential([layers.Dense(1)]), seed=1)
        trainer.compile("sgd")
    logs = trainer.fit(regression()[0], batch_size=4, epochs=2, callbacks=[Stop()], verbose=0).history
    return logs["square"][0] - logs["draw"][0] ** 2, trainer.optimizer.iterations.numpy()


def outside_scope(scope, folder):
    with scope():
        model = network()
    trainer = kerasml.Trainer(model)
    trainer.compile("sgd", "mse")
    try:
        trainer.fit(*regression(), verbose=0)
    except ValueError as error:
        return str(error)
    return "trained"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if sys.argv[2] == "mirrored":
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    else:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    results = {
        case.__name__: case(strategy.scope, folder) for case in (*COMPARED, resumed, noise, outside_scope)
    }
    (folder / "results.pickle").write_bytes(pickle.dumps(results))
