"""Callbacks for `fit`, on a plain Keras model or on a `Trainer`."""

from kerasml.callbacks.early_stopping import EarlyStopping
from kerasml.callbacks.gradient_monitor import GradientMonitor
from kerasml.callbacks.learning_rate_finder import LearningRateFinder
from kerasml.callbacks.weight_averaging import StochasticWeightAveraging, recompute_batch_statistics

__all__ = [
    "EarlyStopping",
    "GradientMonitor",
    "LearningRateFinder",
    "StochasticWeightAveraging",
    "recompute_batch_statistics",
]
