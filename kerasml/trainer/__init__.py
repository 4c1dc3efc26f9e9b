"""The one `keras.Model` base on which every training method is built."""

from kerasml.trainer.trainer import Trainer

__all__ = ["Trainer"]
