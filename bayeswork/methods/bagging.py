"""Bagging: the average of the fits to resamples (Breiman 1996)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayeswork.errors import Finding, ModelError, listed
from bayeswork.forecaster import Forecaster
from bayeswork.methods.bayesbag import bagged_posterior
from bayeswork.methods.bootstrap import replicate, request_for
from bayeswork.methods.bootstrap_fit import bootstrap_fit
from bayeswork.methods.estimators import Ensemble, is_estimator
from bayeswork.methods.losses import Loss, loss_function
from bayeswork.methods.options import Seed, VarNames, job_seed, require_count
from bayeswork.methods.refitting import Refitting
from bayeswork.methods.replication import Replication
from bayeswork.methods.resampling import Scheme
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.executors import Executor
from bayeswork.results import BootstrapFit
from bayeswork.source import Part, Source


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BaggedFit(BootstrapFit):
    """A bootstrap whose `estimate`, and whose predicted mean, are averages over the replicates."""

    #: The mean loss of each row, predicted by only the replicates that left it out.
    oob_error: float

    INTERVALS = ("percentile",)

    def headline(self) -> str:
        error = "" if np.isnan(self.oob_error) else f"; out-of-bag error {self.oob_error:.4g}"
        return f"Bagging. {BootstrapFit.headline(self)}{error}"


def bag(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    draws: int = 200,
    posterior: bool = False,
    loss: Loss | None = None,
    kind: str | None = None,
    strata: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    block: int | None = None,
    executor: Executor | None = None,
    var_names: VarNames = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> Any:
    """Average the fits to `draws` resamples, which steadies a fit that jumps with the data.

    It helps a tree or a choice among models, and leaves a linear fit as it was.

    - Whatever `bw.bootstrap` takes, with its options, gives a `BaggedFit`.
    - A scikit-learn-style estimator, followed by `X` and `y`, gives a `BaggedEstimator`.
    - A model with `posterior=True` gives a `BaggedPosterior`, the resamples' posteriors pooled
      (BayesBag). Its intervals hold when the model is wrong, at the price of being about 1.4 times
      too wide when it is right.

    `loss` scores the out-of-bag predictions: "squared", "absolute", "misclassified" (a classifier's
    default), or a function of (y, predicted) with a value for each row. `kind`, `strata`, `groups`,
    `block` and `executor` are those of `bw.bootstrap`; an estimator's kind is always "cases".
    """
    require_count("draws", draws, 2)
    scheme = Scheme(kind, strata, groups, block)
    seed = job_seed(random_seed)
    refuse_mismatch(model, X, y, options | {"posterior": posterior or None, "var_names": var_names})
    if is_estimator(model):
        return Ensemble(model, X, y, scheme, loss, seed).bagged(draws, executor, progressbar)
    if posterior:
        refuse_others(options | ({"loss": loss} if loss else {}), "initvals", "potentials")
        return bagged_posterior(
            model, scheme, draws, var_names, seed, executor, progressbar, **options
        )
    score = loss_function(loss or "squared", of_means=True)
    statistic = options.pop("statistic", None)
    replication = replicate(
        model,
        scheme,
        draws=draws,
        executor=executor,
        random_seed=seed,
        progressbar=progressbar,
        **options,
    )
    fit = bootstrap_fit(replication, request_for(replication, var_names, statistic))
    error, findings = np.nan, []
    try:
        error = _out_of_bag(replication, fit.source, score)
    except ModelError as reason:
        findings.append(Finding("not_available", (), f"No out-of-bag error. {reason}"))

    def bagged(fit: BootstrapFit) -> BaggedFit:
        describe = fit.source.describe
        source = replace(fit.source, estimate=None, describe=lambda q: bagged(describe(q)))
        changes: dict[str, Any] = {"method": "bag", "estimate": fit.estimate + fit.bias}
        changes |= {"source": source, "findings": fit.findings + findings}
        return BaggedFit(**vars(fit) | changes, oob_error=error)

    return bagged(fit)


def refuse_others(options: dict[str, Any], *known: str) -> None:
    """Name an option that does not apply here."""
    if others := [name for name in options if name not in known]:
        raise ValueError(
            f"{listed(others)} cannot be used here. The model's options are {listed(known)}."
        )


def refuse_mismatch(model: Any, X: Any, y: Any, model_options: dict[str, Any]) -> None:
    """Refuse data for a model, and a model's options for an estimator."""
    if not is_estimator(model):
        if X is not None or y is not None:
            raise ValueError("X and y go with an estimator. A PyMC model holds its own data.")
    elif given := [name for name, value in model_options.items() if value is not None]:
        raise ValueError(f"{given[0]} applies to a PyMC model, not to an estimator.")


def fitted_means(part: Part) -> Iterator[tuple[slice, Floats, Floats]]:
    """Blocks of the original rows: which they are, their responses, and each draw's means.

    A group that was left out is a new group, and a category is a vector of indicators.
    """
    if len(part.model.responses) != 1:
        raise ModelError("A loss needs a model with one observed variable.")
    forecaster = Forecaster(part.model, None, None, "new", np.random.default_rng(0))
    if not forecaster.has_mean(part.model) or forecaster.findings:
        raise ModelError(f"The mean of {forecaster.response} as observed has no formula to score.")
    y, first = np.atleast_1d(part.model.responses[forecaster.response]), 0
    for means in forecaster.means(part):
        rows = slice(first, first := first + means.shape[1])
        is_category = means.ndim > y.ndim + 1
        yield rows, np.eye(means.shape[-1])[y[rows]] if is_category else y[rows], means


def _out_of_bag(replication: Replication, source: Source, score: Any) -> float:
    is_plain = replication.resampler.kind == "cases" and not source.is_weighted
    if not (is_plain and isinstance(replication, Refitting)):
        raise ModelError("Only the cases bootstrap of a given, unweighted model leaves rows out.")
    length = len(next(iter(source.model.responses.values())))
    drawn = (np.asarray(replication.data(job).weights) for job in replication.jobs)
    left_out = np.vstack([~each.reshape(len(each), length, -1).any(axis=2) for each in drawn])
    totals: Any = 0
    counts: Any = 0
    for solved in replication.solved:
        blocks = []
        for rows, y, means in fitted_means(solved.part):
            unseen = left_out[solved.positions, rows].reshape(means.shape[:2] + (1,) * (y.ndim - 1))
            unseen = unseen & ~np.isnan(means)
            blocks.append((means.sum(axis=0, where=unseen), unseen.sum(axis=0), y))
        total, count, y = map(np.concatenate, zip(*blocks, strict=True))
        totals, counts = totals + total, counts + count
    scored = counts.reshape(length, -1).all(axis=1)
    return float(score(y[scored], totals[scored] / counts[scored]).mean())
