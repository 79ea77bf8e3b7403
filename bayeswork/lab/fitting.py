"""A candidate's maximum likelihood, its bootstrap and its posterior on each of many data sets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bayeswork.errors import BayesworkError, EstimationError, ModelError
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.noncentred import centred_variables
from bayeswork.graph.opened import at_arguments
from bayeswork.graph.quantities import Draws, Quantities
from bayeswork.lab.candidate import Batch, Candidate, first_sentence
from bayeswork.lab.truth import Data, python_lock
from bayeswork.methods.maximum import Maximum, maximise_likelihood
from bayeswork.methods.nuts import nuts
from bayeswork.methods.refitting import block_size, refitter_of
from bayeswork.methods.replication import CAUSES, Fitted
from bayeswork.methods.reporting import natural
from bayeswork.methods.resampling import Resampler
from bayeswork.methods.starts import scattered
from bayeswork.numerics.batching import Floats, stop_if_abandoned, take
from bayeswork.numerics.hamiltonian import nuts_chains, tuned_draws
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.refit import Refits
from bayeswork.numerics.search import candidate_starts, explore, ranked
from bayeswork.numerics.summit import Status, Summit, maximise
from bayeswork.numerics.whitening import MAX_DENSE

TUNE = 300
#: The most data sets that are searched for a second maximum, and the starts for each.
PILOTS, PILOT_STARTS = 32, 8


@dataclass(frozen=True)
class Fits:
    """The maxima of a batch. A fit that was searched for alone brings its whole `maximum`."""

    batch: Batch
    summit: Summit
    start: Floats
    maximum: Maximum | None = None

    def __iter__(self) -> Iterator[One]:
        objective = replace(self.batch.likelihood(), wide=False)
        for i, position in enumerate(self.batch.positions.tolist()):
            stop_if_abandoned()
            own = self.maximum or Maximum(
                objective.problem(i), self.start[None], self.summit[i], []
            )
            yield One(position, self.batch[i], own)


@dataclass(frozen=True)
class One:
    """One data set's fit."""

    position: int
    posed: Batch
    maximum: Maximum

    @property
    def model(self) -> CompiledModel:
        return self.posed.opened.model

    def quantities(self, names: Sequence[str]) -> Quantities:
        with python_lock:
            plain = self.model.quantities(names)
            _ = plain.function, plain.space.constrain  # made while the lock is held
            return self.posed.opened.quantities_at(plain, self.posed.arguments)

    def replicates(self, resampler: Resampler, rng: np.random.Generator, draws: int) -> Refits:
        """The refits of a bootstrap that only weights the rows."""
        fitted, parts = Fitted(self.model, self.maximum), []
        refit, most = refitter_of(fitted), 4 * block_size(fitted)
        original = replace(self.maximum.objective, wide=True)
        for first in range(0, draws, most):
            data = resampler.draw(rng, min(most, draws - first))
            parts.append(refit(data.problems(self.model, original), data.count))
        return Refits.joined(parts)


class Fitter:
    """Climbs from one start for all data sets, if a search shows one smooth maximum to climb to.

    If any pilot data set has a second maximum, each is searched from many starts as well. For a
    mixture or a kink, each data set gets all of `bw.mle`.
    """

    def __init__(self, candidate: Candidate) -> None:
        with python_lock:  # the rest is mostly compiling, which other threads need not wait for
            self.candidate, self.model = candidate, candidate.opened.model
            _ = candidate.opened.loglik, self.model.space.edges, self.model.likelihood_rows()
        self._basis: Floats | None = None
        self.start = self._common_start()
        self._has_rivals = self._pilot_finds_rivals()

    @property
    def block(self) -> int:
        """How many data sets make a job of about a second at most."""
        if self.start is None or not self.candidate.shares_reading:
            return 4
        if self._has_rivals:
            return 16
        cells = (len(self.model.rows.of_term) + self.model.overhead) * self.model.space.size
        return int(np.clip(2**21 // cells, 4, 1024 if self.candidate.is_wired else 32))

    @cached_property
    def carries_over(self) -> bool:
        space = self.model.space
        point = space.start if self.start is None else self.start
        # A coefficient of zero would hide its covariate.
        return self.candidate.carries_over(point + 1e-3 * ~np.isin(space.owners, space.discrete))

    def fit(self, datasets: Sequence[Data]) -> tuple[list[Fits], list[str]]:
        """The fits, and for each data set that has none, why not."""
        (batches, causes), fits, hard = self.candidate.pose(datasets), [], []
        for batch in batches:
            if self.start is None or batch.opened is not self.candidate.opened:
                hard += batch.positions.tolist()
                continue
            count = len(batch.positions)
            starts = np.tile(self.start, (count, 1))
            bounded = self.model.space.bounded
            found = maximise(batch.likelihood(), starts, np.arange(count), bounded, self._basis)
            if self._has_rivals:
                found = self._highest(batch, found)
            if (good := found.status <= Status.EDGE).any():
                fits.append(Fits(batch[good], found[good], self.start))
            for position, status in zip(batch.positions[~good], found.status[~good], strict=True):
                if status == Status.STUCK:
                    hard.append(int(position))
                else:
                    causes[position] = CAUSES[status]
        for position in hard:
            stop_if_abandoned()
            with python_lock:
                model = self.candidate.build(datasets[position])
                try:
                    maximum = maximise_likelihood(model, **self.candidate.options)[1]
                except BayesworkError as error:
                    causes[position] = first_sentence(error)
                    continue
                alone = self.candidate.alone(model, position)
                alone.likelihood()  # read while the lock is held
            fits.append(Fits(alone, maximum.summit[None], maximum.starts[0], maximum))
        return fits, causes

    def closest(self, rng: np.random.Generator) -> tuple[Summit, int]:
        """The maximum of many data sets' total log-likelihood, and how many there were.

        It estimates the member of the family that is closest to the truth in KL divergence.
        """
        candidate = self.candidate
        if self.start is not None and self.carries_over and candidate.shares_reading:
            cost = len(self.model.rows.of_term) + self.model.overhead
            count = int(np.clip(2**20 // cost, 200, 20_000)) if candidate.is_wired else 400
            batches = candidate.pose(candidate.world.draw(rng, count))[0]
            if len(batches) == 1:
                one, count = batches[0].likelihood(), len(batches[0].positions)
                terms = Partial(_total, one.terms, jax.device_put(one.replicated))
                pooled = Objective(terms, one.length, overhead=cost * count, edges=one.edges)
                bounded = self.model.space.bounded
                found = maximise(pooled, self.start[None], np.zeros(1, int), bounded)[0]
                if found.status <= Status.EDGE:
                    return found, count
        raise ModelError(
            "The parameter values that are closest to the truth cannot be found for this model. "
            "Pass true_values=."
        )

    def _pilot_finds_rivals(self) -> bool:
        """One data set says little: a Cauchy likelihood has a second maximum in a third of them."""
        world, space, rng = self.candidate.world, self.model.space, np.random.default_rng(0)
        cost = (len(self.model.rows.of_term) + self.model.overhead) * space.size
        count = min(2**18 // cost, PILOTS if self.candidate.is_wired else PILOTS // 2)
        if self.start is None or self._basis is None or not count:
            return False
        for batch in self.candidate.pose(world.draw(rng, count))[0]:
            if batch.opened is self.candidate.opened:
                which = np.repeat(np.arange(len(batch.positions)), PILOT_STARTS)
                errors = np.resize(np.geomspace(1, 30, PILOT_STARTS), len(which))[:, None]
                offsets = errors * rng.normal(size=(len(which), space.size)) @ self._basis.T
                starts = self.start + np.where(space.bounded, np.clip(offsets, -3, 3), offsets)
                found = maximise(batch.likelihood(), starts, which, space.bounded, self._basis)
                tops = np.where(found.status == Status.INTERIOR, found.value, np.nan)
                tops = tops.reshape(-1, PILOT_STARTS).T
                return bool((np.fmax.reduce(tops) - np.fmin.reduce(tops) > 1e-3).any())
        return False

    def _highest(self, batch: Batch, climbed: Summit) -> Summit:
        """The search of `bw.mle` on each data set, with no reading of its own."""
        space, summits = self.model.space, []
        starts = candidate_starts(space.start, space.units)
        for i in range(len(batch.positions)):
            objective = replace(batch[[i]].likelihood(), wide=False)
            feasible = starts[np.isfinite(objective.values(starts, np.zeros(len(starts), int)))]
            others = explore(objective, feasible, space.bounded) if len(feasible) else []
            summits.append(vars(ranked([climbed[i], *others]).best))
        return Summit(**{name: np.array([each[name] for each in summits]) for name in summits[0]})

    def _common_start(self) -> Floats | None:
        space = self.model.space
        if space.discrete or self.model.is_mixture or not self.candidate.shares_reading:
            return None
        starts = candidate_starts(space.start, space.units)
        for data in self.candidate.world.probes:
            batches = self.candidate.pose([data])[0]
            if not batches or batches[0].opened is not self.candidate.opened:
                continue
            objective = batches[0].likelihood()
            tried = starts[:34]
            feasible = tried[np.isfinite(objective.values(tried, np.zeros(len(tried), int)))]
            if not len(feasible):
                return None
            found = ranked(explore(objective, feasible, space.bounded))
            if found.others or found.best.status == Status.STUCK:
                return None
            if found.best.status <= Status.EDGE:
                self._basis = found.best.basis if found.best.status == Status.INTERIOR else None
                return np.where(found.best.culprits, feasible[0], found.best.point)
        return None


def _total(terms: Partial, datasets: Any, point: jax.Array, _: Any) -> Any:
    return jax.vmap(terms, (None, 0))(point, datasets).sum(axis=0)


def posterior_draws(
    candidate: Candidate, data: Data, posed: Batch, draws: int, rng: np.random.Generator
) -> tuple[Draws, int]:
    """One chain of `bw.nuts`'s sampler on one data set, and how often it diverged."""
    joint = posed.opened.joint
    space = joint.space

    def in_full() -> tuple[Draws, int]:
        """With a reading of its own, `bw.nuts` can sum labels out, or change the model's form."""
        with python_lock:
            fit = nuts(
                candidate.build(data),
                draws=draws,
                chains=1,
                potentials=joint.roles,
                random_seed=rng,
                progressbar=False,
            )
        return fit.source.draws, fit.divergences

    if space.discrete or joint.is_mixture or space.size > MAX_DENSE:
        return in_full()
    with python_lock:
        terms, bounded = at_arguments(posed.opened.log_posterior, posed.arguments), space.bounded
        length = jax.eval_shape(terms, space.start, {}).size
        _ = space.constrain, space.units
        objective = Objective(terms, length, edges=space.edges)
    tried = candidate_starts(space.start, space.units)[:64]
    values = objective.values(tried, np.zeros(len(tried), int))
    if not np.isfinite(values).any():
        raise EstimationError("The posterior density is zero at every start that was tried.")
    start = tried[None, np.argmax(values)]
    mode = maximise(objective, start, np.zeros(1, int), bounded)[0]
    # A funnel has no mode and a kink no curvature: the warm-up must find the scale alone.
    is_regular = mode.status == Status.INTERIOR
    centre, scale = (mode.point[None], mode.basis) if is_regular else (start, np.eye(space.size))
    starts = scattered(objective, centre, rng.uniform(-1, 1, (1, space.size)) @ scale.T)
    stats = tuned_draws(nuts_chains(terms, starts, rng, lambda _: None), scale, TUNE, draws, None)
    if stats["diverging"].any() and centred_variables(joint):
        return in_full()
    return natural(space, take(stats["point"], 0)), int(stats["diverging"].sum())
