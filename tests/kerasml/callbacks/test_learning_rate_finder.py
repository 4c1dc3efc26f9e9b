import keras
import numpy as np
import pytest
from keras import layers

from kerasml.callbacks import LearningRateFinder
from tests.kerasml.trainer.cases import adversaries, assert_same_weights, network, regression


def sweep(scale, finder, batches=100):
    """Plain SGD on (scale w - 1)^2 from w = 0, which is stable below a rate of 1 / scale^2."""
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile("sgd", "mse")
    model.fit(np.full(batches, scale), np.ones(batches), batch_size=1, callbacks=[finder], verbose=0)
    return finder.diagnosis()


@pytest.mark.parametrize("scale", [1.0, 10.0])
def test_the_losses_are_each_batch_s_own_and_the_rate_is_stable(scale):
    result = sweep(scale, LearningRateFinder(1e-5, 100))
    np.testing.assert_allclose(result.rates, np.geomspace(1e-5, 100, 100)[: len(result.rates)])
    expected = np.cumprod([1, *(1 - 2 * scale**2 * result.rates[:-1])]) ** 2
    early = np.argmax(expected < 1e-3)
    np.testing.assert_allclose(result.losses[:early], expected[:early], rtol=1e-3)
    assert result.verdict == "found" and 0.01 < result.learning_rate * scale**2 < 1


def test_a_range_that_is_too_low_or_too_high(tmp_path):
    assert sweep(1.0, LearningRateFinder(1e-4, 0.02), batches=40).verdict == "still falling"
    result = sweep(1.0, LearningRateFinder(2, 100))
    assert (result.verdict, result.learning_rate) == ("never fell", None)
    assert len(result.losses) < 10
    assert result.plot(tmp_path / "sweep.png").axes[0].get_xscale() == "log"


def test_noise_is_not_taken_for_learning():
    model, finder = network(), LearningRateFinder(1e-9, 1e-8)
    model.compile("sgd", "mse")
    model.fit(*regression(3200), callbacks=[finder], verbose=0)
    assert finder.diagnosis().verdict == "never fell"


def test_training_afterwards_is_as_if_there_had_been_no_sweep():
    def train(finder):
        keras.utils.set_random_seed(0)
        gan = adversaries(layers.Dropout(0.5), layers.BatchNormalization())
        gan.compile(0.01, jit_compile=False)
        if finder:
            gan.fit(*regression(), batch_size=4, epochs=2, callbacks=[finder], verbose=0)
        gan.fit(*regression(), batch_size=4, shuffle=False, verbose=0)
        return gan

    assert_same_weights(train(LearningRateFinder()), train(None), 0)


def test_too_few_steps_or_no_sweep():
    with pytest.raises(ValueError, match="Received 5: add epochs"):
        sweep(1.0, LearningRateFinder(), batches=5)
    with pytest.raises(ValueError, match="`fit` first"):
        LearningRateFinder().diagnosis()
