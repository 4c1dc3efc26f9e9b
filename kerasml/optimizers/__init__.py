"""Optimizers and learning-rate schedules that Keras 3 lacks."""

from kerasml.optimizers.adabelief import AdaBelief
from kerasml.optimizers.lars import LARS
from kerasml.optimizers.lookahead import Lookahead
from kerasml.optimizers.radam import RAdam
from kerasml.optimizers.schedules import LinearScaling, WarmUp
from kerasml.optimizers.textbook import TextbookAdagrad, TextbookRMSprop

__all__ = [
    "LARS",
    "AdaBelief",
    "LinearScaling",
    "Lookahead",
    "RAdam",
    "TextbookAdagrad",
    "TextbookRMSprop",
    "WarmUp",
]
