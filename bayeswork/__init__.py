"""One PyMC model in; the MLE, the bootstrap, NUTS, Gibbs and their checks out, side by side."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayeswork.errors import (
    BayesworkError,
    ConditionalError,
    EstimationError,
    FileError,
    Finding,
    ModelError,
)

if TYPE_CHECKING:
    from bayeswork import lab
    from bayeswork.analysis import analyze
    from bayeswork.analysis_result import Analysis
    from bayeswork.assess.check_result import PredictiveCheck
    from bayeswork.assess.checking import check
    from bayeswork.assess.comparison import compare
    from bayeswork.assess.comparison_result import Comparison
    from bayeswork.assess.criteria import loo, waic
    from bayeswork.assess.nested import lrt
    from bayeswork.assess.race import Race, race
    from bayeswork.formulas import formula
    from bayeswork.loading import load
    from bayeswork.methods.bagging import bag
    from bayeswork.methods.bootstrap import bootstrap
    from bayeswork.methods.bumping import bump
    from bayeswork.methods.em import em
    from bayeswork.methods.gibbs import gibbs
    from bayeswork.methods.gibbs_step import GibbsStep
    from bayeswork.methods.mle import mle
    from bayeswork.methods.nuts import nuts
    from bayeswork.prediction import Prediction
    from bayeswork.results import Fit

__all__ = [
    "Analysis",
    "BayesworkError",
    "Comparison",
    "ConditionalError",
    "EstimationError",
    "FileError",
    "Finding",
    "Fit",
    "GibbsStep",
    "ModelError",
    "Prediction",
    "PredictiveCheck",
    "Race",
    "analyze",
    "bag",
    "bootstrap",
    "bump",
    "check",
    "compare",
    "em",
    "formula",
    "gibbs",
    "lab",
    "load",
    "loo",
    "lrt",
    "mle",
    "nuts",
    "race",
    "waic",
]

# These are imported on first use, so that `bayeswork --help` does not wait for PyMC and JAX.
_HOMES = {
    "Analysis": "analysis_result",
    "Comparison": "assess.comparison_result",
    "Fit": "results",
    "GibbsStep": "methods.gibbs_step",
    "Prediction": "prediction",
    "PredictiveCheck": "assess.check_result",
    "Race": "assess.race",
    "analyze": "analysis",
    "bag": "methods.bagging",
    "bootstrap": "methods.bootstrap",
    "bump": "methods.bumping",
    "check": "assess.checking",
    "compare": "assess.comparison",
    "em": "methods.em",
    "formula": "formulas",
    "gibbs": "methods.gibbs",
    "load": "loading",
    "loo": "assess.criteria",
    "lrt": "assess.nested",
    "mle": "methods.mle",
    "nuts": "methods.nuts",
    "race": "assess.race",
    "waic": "assess.criteria",
}


def __getattr__(name: str) -> Any:
    if name == "lab":
        return import_module("bayeswork.lab")
    if name not in _HOMES:
        raise AttributeError(f"module 'bayeswork' has no attribute {name!r}")
    return getattr(import_module(f"bayeswork.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
