"""Simulation studies that score each method against a known truth."""

from bayeswork.lab import classic
from bayeswork.lab.bias_variance_study import BiasVariance, bias_variance
from bayeswork.lab.calibration_study import Calibration, calibration
from bayeswork.lab.coverage_study import Coverage, coverage
from bayeswork.lab.deviance_study import Deviance, deviance
from bayeswork.lab.divergence import Information, cross_entropy, entropy, kl_divergence
from bayeswork.lab.predictors import Bagged
from bayeswork.lab.truth import Truth

__all__ = [
    "Bagged",
    "BiasVariance",
    "Calibration",
    "Coverage",
    "Deviance",
    "Information",
    "Truth",
    "bias_variance",
    "calibration",
    "classic",
    "coverage",
    "cross_entropy",
    "deviance",
    "entropy",
    "kl_divergence",
]
