"""Why training went as it did. Each function returns a `Diagnosis`: a verdict, its evidence and a plot."""

from kerasml.diagnose.cross_validation import CrossValidation, cross_validate
from kerasml.diagnose.diagnosis import Diagnosis
from kerasml.diagnose.hessian import Curvature, Sharpness, curvature, sharpness
from kerasml.diagnose.loss_curves import LossCurves, losses

__all__ = [
    "CrossValidation",
    "Curvature",
    "Diagnosis",
    "LossCurves",
    "Sharpness",
    "cross_validate",
    "curvature",
    "losses",
    "sharpness",
]
