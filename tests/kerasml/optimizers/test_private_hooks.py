"""Fails when Keras moves the private optimizer methods that `kerasml._private` calls or overrides."""

import keras
import pytest
import tensorflow as tf

from kerasml._private import OptimizerHooks, built_for


class Recorder(OptimizerHooks):
    def prepare_step(self, learning_rate):
        self.prepared = getattr(self, "prepared", 0) + 1
        return learning_rate * 2

    def update_step(self, gradient, variable, prepared):
        self.assign_add(variable, prepared + 10.0 * self.index_of(variable) + 100.0 * self.decays(variable))


@pytest.mark.parametrize(("decoupled", "expected"), [(True, [2, 111.5]), (False, [2, 112])])
def test_keras_calls_and_answers_the_hooks(decoupled, expected):
    weights = [keras.Variable(1.0), keras.Variable(1.0)]
    optimizer = Recorder(0.5, weight_decay=1.0)
    optimizer.decouples_weight_decay = decoupled
    optimizer.exclude_from_weight_decay(weights[:1])
    optimizer.apply([tf.constant(0.0)] * 2, weights)
    assert [float(weight) for weight in weights] == expected
    assert optimizer.prepared == 1
    assert list(map(id, built_for(optimizer))) == list(map(id, weights))
