"""Replicates of one model, or of the choice among several, by the batched refit."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.errors import BayesworkError, EstimationError, listed
from bayeswork.graph.quantities import Draws
from bayeswork.graph.regression import regression_of
from bayeswork.methods.comparable import log_jacobians, on_same_rows
from bayeswork.methods.maximum import maximise_likelihood
from bayeswork.methods.mixtures import symmetry_of
from bayeswork.methods.replication import (
    CAUSES,
    Fitted,
    Job,
    Replication,
    Request,
    Solved,
    is_usable,
)
from bayeswork.methods.reporting import natural
from bayeswork.methods.resampling import DataSets, Scheme, resampler
from bayeswork.numerics.batching import Floats, Indices
from bayeswork.numerics.information import penalty
from bayeswork.numerics.refit import Refits, Refitter
from bayeswork.numerics.summit import Status
from bayeswork.source import Part

#: Each model's refits of some data sets, and the number of the model chosen in each.
type Outcome = tuple[list[Refits], Indices]


def fit_each(models: Mapping[str, pm.Model], options: Mapping[str, Any]) -> dict[str, Fitted]:
    """Maximise each likelihood. With several models, an error says which one it is about."""
    fitted = {}
    for name, model in models.items():
        own = dict(options)
        if len(models) > 1:  # a name in an option may belong to only some of the models
            known = getattr(model, "named_vars", {})
            for option in ("initvals", "potentials"):
                own[option] = {k: v for k, v in (options.get(option) or {}).items() if k in known}
            if options.get("latent") is not None:
                own["latent"] = [each for each in options["latent"] if each in known]
        try:
            fitted[name] = Fitted(*maximise_likelihood(model, **own))
        except BayesworkError as error:
            if len(models) == 1:
                raise
            raise type(error)(f"In the model {name}: {error}", error.variables) from error
    return fitted


def require_smooth(fitted: Fitted) -> None:
    """Refuse a likelihood whose maximum no bootstrap can imitate."""
    space = fitted.model.space
    if fitted.maximum.is_cliff or space.discrete:
        names = space.discrete or list(space.values)
        raise EstimationError(
            f"The likelihood jumps as {listed(names)} changes, and for such a parameter the "
            "bootstrap is not valid however large the sample. Use the posterior.",
            names,
        )


def refitter_of(fitted: Fitted, together: Indices | None = None) -> Refitter:
    """`together` labels the data rows that are kept or lost as one."""
    model, maximum, objective = fitted.model, fitted.maximum, fitted.maximum.objective
    by_term = None if together is None else together[model.rows.row_of_term]
    # A study fits one reading of a model to other data than its own.
    is_own = objective.responses is model.responses and objective.terms is model.loglik
    is_regular = maximum.summit.status == Status.INTERIOR
    closed_form = regression_of(model) if is_own and is_regular else None
    bounded = model.space.bounded
    return Refitter(objective, maximum.summit, maximum.inside, bounded, by_term, closed_form)


def block_size(fitted: Fitted) -> int:
    """How many data sets to refit at once: enough to fill the batches, and bounded in memory."""
    objective, size = fitted.maximum.objective, fitted.model.space.size
    lanes = objective.gradient_lanes
    return min(
        lanes * int(np.clip(2**20 // objective.cost // lanes, 1, 4)), max(2**24 // size**2, 1)
    )


class Refitting(Replication):
    """`select` names the criterion that chooses among the models, if there are several."""

    def __init__(
        self,
        models: Mapping[str, pm.Model],
        select: str,
        scheme: Scheme,
        options: Mapping[str, Any],
    ) -> None:
        self._recipe = partial(_chooser, models, select, scheme, options)
        self.candidates, self._select = fit_each(on_same_rows(models), options), select
        log_jacobians({name: each.model for name, each in self.candidates.items()}, {})
        self._fitted = list(self.candidates.values())
        for each in self._fitted:
            require_smooth(each)
        scores = [self._score(f, f.maximum.summit.value, None) for f in self._fitted]
        chosen = list(self.candidates)[int(np.argmin(scores))]
        self.original, self.chosen = self.candidates[chosen], chosen if len(models) > 1 else None
        rivals = [each.model for each in self._fitted if each is not self.original]
        self.resampler = resampler(scheme, self.original.model, self.original.maximum, rivals)
        units = self.resampler.units
        together = None if units is None else units.disjoint.of_row
        self._refitters = [refitter_of(each, together) for each in self._fitted]
        self.block = min(map(block_size, self._fitted))

    @cached_property
    def everything(self) -> Outcome:
        """The refits of every replicate."""
        blocks = list(self._run(self._recipe, self.outcome))
        refits = [Refits.joined(each) for each in zip(*(b[0] for b in blocks), strict=True)]
        winners = np.concatenate([winners for _, winners in blocks])
        status = np.array([each.status for each in refits])[winners, range(self.draws)]
        self.causes = [CAUSES.get(each, "") for each in status.tolist()]
        if len(refits) > 1:
            shares = np.bincount(winners, minlength=len(refits)) / self.draws
            self.wins = pd.Series(shares, pd.Index(self.candidates, name="model"), name="wins")
        return refits, winners

    @cached_property
    def solved(self) -> list[Solved]:
        return self._solved(self.everything)

    @property
    def lost(self) -> int:
        return self.draws - sum(len(each.positions) for each in self.solved)

    def whole_draws(self) -> Draws:
        refits = self.everything[0][self._fitted.index(self.original)]
        if not (whole := refits.status <= Status.KINK).any():
            return self.original.estimate
        return natural(self.original.model.space, aligned(self.original, refits[whole]).point)

    def outcome(self, job: Job) -> Outcome:
        return self._outcome(self.data(job))

    def solve(self, data: DataSets) -> list[Solved]:
        return self._solved(self._outcome(data))

    def parts(self) -> Iterable[Part]:
        return [each.part for each in self.solved]

    def values(self, request: Request) -> Floats:
        return self.gathered(request, self.solved, self.draws)

    def _outcome(self, data: DataSets) -> Outcome:
        found, scores = [], np.zeros((len(self._fitted), data.count))
        for fitted, refit, score in zip(self._fitted, self._refitters, scores, strict=True):
            problems = data.problems(fitted.model, fitted.maximum.objective)
            found.append(refits := refit(problems, data.count))
            if fitted.model.is_mixture:  # the others' labels mean nothing once a component is lost
                refits.slack[:] = 0
            if len(self._fitted) > 1:
                values = problems.values(refits.point, np.arange(data.count))
                values[refits.status == Status.UNBOUNDED] = -np.inf
                score[:] = self._score(fitted, values, data)
        return found, scores.argmin(axis=0)

    def _score(self, fitted: Fitted, loglik: Any, data: DataSets | None) -> Any:
        rows, weights = fitted.model.rows, fitted.maximum.objective.weights
        n: Any = rows.n if weights is None else rows.by_unit(weights[0]).sum()
        if data is not None and data.weights is not None:
            n = data.weights.sum(axis=1, dtype=float)
        score = penalty(self._select, fitted.model.space.size, n) - 2 * loglik
        return np.where(np.isnan(score), np.inf, score)

    def _solved(self, outcome: Outcome) -> list[Solved]:
        solved = []
        for number, (fitted, refits) in enumerate(zip(self._fitted, outcome[0], strict=True)):
            if len(positions := np.flatnonzero((outcome[1] == number) & is_usable(refits))):
                solved.append(Solved(fitted, positions, aligned(fitted, refits[positions])))
        return solved


def aligned(fitted: Fitted, refits: Refits) -> Refits:
    """Number each replicate's mixture components as the original's are."""
    centre = fitted.maximum.summit.point
    if symmetry := symmetry_of(fitted.model, centre, fitted.maximum.objective):
        orders = symmetry.aligning(refits.point, centre)
        for vectors in (refits.point, refits.heading):
            vectors[:] = symmetry.permuted(vectors, orders)
    return refits


def _chooser(*arguments: Any) -> Callable[[Job], Outcome]:
    return Refitting(*arguments).outcome
