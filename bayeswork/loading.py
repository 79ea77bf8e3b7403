"""Opens a saved analysis, and gives it back its model if asked."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pymc as pm

from bayeswork import archive
from bayeswork.analysis import streams_of
from bayeswork.analysis_result import Analysis
from bayeswork.assess.check_result import PredictiveCheck
from bayeswork.errors import FileError, Finding, ModelError
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.marginal import marginal_of
from bayeswork.methods.bootstrap import bootstrap
from bayeswork.methods.mle import mle
from bayeswork.methods.posterior import posterior_fit
from bayeswork.methods.resampling import DESIGN
from bayeswork.present.content import Curve, Effect
from bayeswork.results import BootstrapFit, Fit, LikelihoodFit, PosteriorFit
from bayeswork.saving import Deferred, fingerprint, maker_of

CLASSES = (
    Analysis,
    BootstrapFit,
    Curve,
    Effect,
    Finding,
    LikelihoodFit,
    PosteriorFit,
    PredictiveCheck,
)


def load(path: str | PathLike[str], *, model: pm.Model | None = None) -> Analysis:
    """Open what `analysis.save` wrote. Nothing in the file is ever run.

    It shows, plots and reports as it did. To predict, compare or compute anything else that is
    new, pass the `model` that it was made from, with the same data; any other raises `ModelError`.
    A file that is missing, damaged or from a newer bayeswork raises `FileError`.
    """
    analysis = archive.read(path, {kind.__name__: maker_of(kind) for kind in CLASSES})
    if not isinstance(analysis, Analysis):
        raise FileError(f"{path} holds no analysis.")
    if model is None:
        return analysis
    reading = read(model, analysis.options["potentials"])
    observed = analysis.tree["observed_data"].data_vars
    _require(
        list(observed) == list(reading.responses)
        and all(np.array_equal(observed[name], y) for name, y in reading.responses.items()),
        "its observed data differ",
    )
    fits = {m: _with_model(fit, model, reading, analysis) for m, fit in analysis.fits.items()}
    check = analysis.check
    lead = next((fit for fit in fits.values() if isinstance(fit, PosteriorFit)), None)
    return replace(analysis, fits=fits, check=check and replace(check, fit=lead))


def _with_model(fit: Fit, model: pm.Model, reading: CompiledModel, analysis: Analysis) -> Fit:
    options = dict(analysis.options)
    design = {name: options.pop(name) for name in DESIGN if name in options}
    options["random_seed"] = streams_of(analysis.random_seed)[fit.method]
    options["var_names"] = list(fit.estimate)
    if isinstance(fit, LikelihoodFit):
        again = mle(model, **options)
        _require(np.isclose(again.loglik, fit.loglik, 1e-9, 1e-5), "its likelihood differs")
        return replace(fit, source=again.source, around=again.around)
    if isinstance(fit, BootstrapFit):
        table = mle(model, **options).summary()
        gaps = abs(table["estimate"] - fit.summary()["estimate"])
        _require(
            not (gaps > 1e-4 * table["se"].fillna(abs(table["estimate"]))).any(), "its MLE differs"
        )
        options |= {"kind": fit.kind, "draws": fit.draws, **design}
        rerun: Any = Deferred(lambda: bootstrap(model, **options))
        source: Any = Deferred(lambda: rerun.source)
        return replace(fit, source=source, refinements=Deferred(lambda: rerun.refinements))

    assert isinstance(fit, PosteriorFit)
    saved = fit.source.saved  # type: ignore[attr-defined]
    draws = saved["draws"]
    reading = marginal_of(reading, [name for name in reading.space.discrete if name not in draws])
    shapes = {name: reading.shapes[name] for name in reading.space.values}
    _require(
        shapes == {name: each.shape[1:] for name, each in draws.items()}, "its variables differ"
    )
    _require(np.isclose(fingerprint(reading, draws), saved["check"], 1e-8), "its density differs")
    chains = fit.tree["posterior"].sizes["chain"]
    rebuilt = posterior_fit(
        reading, fit.method, reading.quantities(), draws, chains=chains, steps=fit.steps
    )
    return replace(fit, source=rebuilt.source)


def _require(holds: Any, difference: str) -> None:
    if not holds:
        raise ModelError(f"This is not the model that the analysis was made from: {difference}.")
