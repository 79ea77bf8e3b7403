"""The MLE's own measures of prediction: its deviance by unit, TIC's penalty, cross-validation."""

import numpy as np

from bayeswork.errors import Finding
from bayeswork.graph.opened import at_arguments
from bayeswork.methods.around_maximum import AroundMaximum
from bayeswork.methods.refitting import block_size, refitter_of
from bayeswork.methods.replication import Fitted
from bayeswork.methods.resampling import weighted
from bayeswork.numerics.batching import Floats, Indices, in_threads, map_draws
from bayeswork.numerics.summit import Status
from bayeswork.numerics.units import Units, summed
from bayeswork.results import LikelihoodFit

IRREGULAR = Finding(
    "aic_assumptions",
    (),
    "The likelihood jumps in a parameter, such as a changepoint, which fits the data more freely "
    "than AIC's and BIC's count of one allows for. Prefer LOO; there is no TIC or CV.",
)


def around_of(fit: LikelihoodFit) -> AroundMaximum:
    """A fit's model and maximum. A fit loaded without its model says so."""
    _ = fit.source.model
    assert isinstance(fit.around, AroundMaximum)
    return fit.around


def fitted_of(fit: LikelihoodFit) -> Fitted:
    """The same, in the form that the refits take."""
    return Fitted(around_of(fit).model, around_of(fit).maximum)


def summed_by_unit(fitted: Fitted, of_row: Indices, by_term: Floats) -> Floats:
    """Add up values of the log-likelihood's terms, by the unit that each data row is in."""
    return summed(by_term, of_row[fitted.model.rows.row_of_term])


def takeuchi_penalties(fitted: Fitted, of_row: Indices) -> Floats:
    """Each unit's part of tr(J^-1 K), which is about k in all if the model is right."""
    objective, summit = fitted.maximum.objective, fitted.maximum.summit
    if summit.status == Status.KINK or fitted.model.space.discrete:
        return np.full(of_row.max() + 1, np.nan)
    scores = summed_by_unit(fitted, of_row, objective.scores(summit.point, summit.basis))
    return np.asarray((scores**2).sum(axis=1))


def cross_validated(fitted: Fitted, units: Units, folds: list[Indices]) -> Floats:
    """Each unit's log-likelihood under the MLE without its fold; NaN if that is undecided."""
    model, objective = fitted.model, fitted.maximum.objective
    held_out = np.full(len(units.stratum), np.nan)
    if fitted.maximum.is_cliff or model.space.discrete:
        return held_out
    fold_of = np.zeros(len(held_out), int)
    for number, fold in enumerate(folds):
        fold_of[fold] = number
    refit, block = refitter_of(fitted, fold_of[units.of_row]), block_size(fitted)

    terms = at_arguments(objective.terms, objective.responses)

    def loglik_at(points: Floats) -> Floats:
        """Axes (unit, point)."""
        return summed_by_unit(fitted, units.of_row, map_draws(terms, points, objective.cost).T)

    def run(first: int) -> None:
        own = folds[first : first + block]
        refits = refit(weighted(units, units.without(own)).problems(model, objective), len(own))
        left_out = np.concatenate(own)
        at = left_out, fold_of[left_out] - first
        found = loglik_at(refits.point)[at]
        is_decided = (refits.status <= Status.KINK)[at[1]]
        if refits.is_partial.any():  # what the other folds leave open may not matter here
            matters = np.abs(loglik_at(refits.point + refits.slack)[at] - found) > 1e-4
            is_decided = np.where(refits.is_partial[at[1]], ~matters, is_decided)
        held_out[left_out] = np.where(is_decided, found, np.nan)

    list(in_threads(run, range(0, len(folds), block)))
    return held_out
