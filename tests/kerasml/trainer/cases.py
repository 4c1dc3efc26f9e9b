"""Small problems and methods that the Trainer's tests share."""

import keras
import numpy as np
from keras import layers, ops

import kerasml


def regression(examples=37):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(examples, 4)).astype("float32")
    return x, (x[:, :2] * x[:, 2:]).astype("float32")


def network(*middle, inputs=4, outputs=2, seed=0, **kwargs):
    def dense(units, offset, **more):
        return layers.Dense(
            units, kernel_initializer=keras.initializers.HeNormal(seed + offset), **more, **kwargs
        )

    return keras.Sequential(
        [keras.Input((inputs,)), dense(8, 1, activation="tanh"), *middle, dense(outputs, 2)]
    )


def assert_same_weights(first, second, tolerance=1e-5):
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance, rtol=0, equal_nan=False)


@keras.saving.register_keras_serializable(package="tests")
class Adversaries(kerasml.Trainer):
    """A least-squares GAN, with its own `__init__` and `compile` and no code for saving."""

    def __init__(self, generator, critic, critic_steps=1, noise=1.0, **kwargs):
        super().__init__(generator, **kwargs)
        self.critic, self.critic_steps, self.noise = critic, critic_steps, noise

    def compile(self, rate, **kwargs):
        super().compile(
            keras.optimizers.Adam(rate), critic_optimizer=keras.optimizers.RMSprop(rate), **kwargs
        )

    def networks(self):
        return {"generator": self.model, "critic": self.critic}

    def compute_losses(self, x, y, sample_weight, training):
        def judge_fakes():
            noise = keras.random.normal(ops.shape(x), stddev=self.noise, seed=self.seed_generator)
            return self.critic(self.model(x + noise, training=training), training=training)

        for _ in range(self.critic_steps):
            real = self.critic(y, training=training)
            self.report("real_score", real)
            yield {"critic": [ops.square(real - 1), ops.square(judge_fakes())]}
        yield {"generator": ops.square(judge_fakes() - 1)}


def adversaries(*middle, **kwargs):
    return Adversaries(network(*middle), network(inputs=2, outputs=1, seed=5), **kwargs)
