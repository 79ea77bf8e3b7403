"""Bumping: of the fits to resamples, the one that does best on the original data.

It gains only where the fit is a local optimum, as a greedy tree's is, or where the loss that
scores differs from the one that fits (Tibshirani and Knight 1999).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayeswork.errors import ModelError
from bayeswork.graph.quantities import Quantities
from bayeswork.methods import reporting
from bayeswork.methods.bagging import fitted_means, refuse_mismatch, refuse_others
from bayeswork.methods.bootstrap import replicate
from bayeswork.methods.estimators import Ensemble, is_estimator
from bayeswork.methods.losses import Chosen, Loss, loss_function
from bayeswork.methods.options import Seed, VarNames, job_seed, require_count
from bayeswork.methods.refitting import Refitting
from bayeswork.methods.resampling import Scheme
from bayeswork.numerics.batching import take
from bayeswork.numerics.executors import Executor
from bayeswork.results import Fit
from bayeswork.source import Part, Source


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BumpedFit(Fit, Chosen):
    """One chosen estimate. It has no standard errors or intervals."""

    INTERVALS = ("none",)

    def headline(self) -> str:
        return (
            f"The best of {len(self.losses)} fits, with a loss of {self.loss:.4g} against the "
            f"original fit's {self.original_loss:.4g}; a chosen fit has no standard errors"
        )

    def _limits(self, name: str, prob: float, method: str) -> NDArray[np.float64]:
        return np.full((*self.estimate[name].shape, 2), np.nan)


def bump(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    draws: int = 200,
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
    """Fit the data and `draws` resamples, and keep the fit with the least `loss` on the data.

    A PyMC model gives a `BumpedFit`, and a scikit-learn-style estimator, followed by `X` and `y`, a
    `BumpedEstimator`. The options are those of `bw.bag`.

    It gains only where the fit is a local optimum, as a greedy tree's is, or where `loss` is not
    the one that was fitted. The winner's loss flatters it, so judge it on other data.
    """
    require_count("draws", draws, 2)
    scheme = Scheme(kind, strata, groups, block)
    seed = job_seed(random_seed)
    refuse_mismatch(model, X, y, options | {"var_names": var_names})
    if is_estimator(model):
        return Ensemble(model, X, y, scheme, loss, seed).bumped(draws, executor, progressbar)
    refuse_others(options, "weights", "latent", "quadrature_nodes", "initvals", "potentials")
    score = loss_function(loss or "squared", of_means=True)
    replication = replicate(
        model,
        scheme,
        draws=draws,
        executor=executor,
        random_seed=seed,
        progressbar=progressbar,
        **options,
    )
    if not isinstance(replication, Refitting) or replication.chosen:
        raise ModelError("Bumping compares fits of one complexity, so it takes a single model.")
    original, reading = replication.original, replication.original.model
    weights = original.maximum.objective.weights

    # A resample fitted perfectly has no MLE, but its line can be scored like any other.
    points = np.vstack([original.maximum.summit.point, replication.everything[0][0].point])
    candidates = reporting.natural(reading.space, points)
    losses = np.zeros(len(points))
    for rows, responses, means in fitted_means(Part(reading, candidates)):
        counts = np.ones(len(responses)) if weights is None else weights[0, rows]
        losses += [counts @ score(responses, each) for each in means]
    # A tie, up to rounding, goes to the original.
    best = int(np.nanargmin(losses)) if np.nanmin(losses) < losses[0] - 1e-9 * abs(losses[0]) else 0
    chosen = take(candidates, [best])

    def describe(quantities: Quantities) -> BumpedFit:
        values = quantities.evaluate(chosen)
        return BumpedFit(
            method="bump",
            estimate=quantities.dataset(values[0]),
            se=quantities.dataset(np.nan * values[0]),
            tree=reporting.tree_of(reading, "bump", quantities, values[None]),
            findings=[],
            unit=replication.resampler.unit,
            source=Source(reading, chosen, describe, weights is not None, chosen),
            losses=losses,
        )

    return describe(reading.quantities(var_names))
