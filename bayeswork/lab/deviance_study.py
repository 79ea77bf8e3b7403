"""In-sample and out-of-sample deviance, and the criteria that predict the second from the first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayeswork.assess.smoothing import smoothed_loo
from bayeswork.errors import EstimationError, ModelError, listed
from bayeswork.graph.opened import at_arguments
from bayeswork.lab import study
from bayeswork.lab.builders import by_name
from bayeswork.lab.candidate import Batch, Candidate, Reading, first_sentence
from bayeswork.lab.fitting import Fitter, One, posterior_draws
from bayeswork.lab.truth import Data, Generate, Truth, as_truth, python_lock, world_of
from bayeswork.methods.comparable import log_jacobians
from bayeswork.methods.options import Potentials, Seed, require_count
from bayeswork.numerics.batching import Floats, in_threads, map_draws
from bayeswork.numerics.executors import Executor
from bayeswork.numerics.information import PENALISED, penalty
from bayeswork.present import tables
from bayeswork.present.display import Page

BAYESIAN = ("waic", "loo")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Deviance(study.Study):
    """`dataset` has the dims (n, model), and `runs` each simulation's own figures."""

    runs: xr.Dataset
    criteria: tuple[str, ...]

    def plot(self, **options: Any) -> Any:
        """Each model's deviances and criteria, a panel a sample size. Returns the figure."""
        from bayeswork.present import lab_plots  # matplotlib is slow to import

        return lab_plots.deviance(self.dataset, self.criteria, **options)

    def _page(self) -> Page:
        parts = []
        for n in self.dataset["n"].to_numpy():
            rows = self.summary().loc[n]
            figures = study.shown(rows, ["k", *map(str, self.runs)])
            picks = {name: tables.fixed(rows[f"picked_by_{name}"], 3) for name in self.criteria}
            parts += [
                (f"Mean deviance over {self.simulations:,} data sets of n = {n}", figures),
                ("How often each criterion picks each model", pd.DataFrame(picks, rows.index)),
            ]
        return Page(parts, self.findings)


def deviance(
    models: Any,
    truth: Any,
    *,
    n: int | Sequence[int] | None = None,
    simulations: int = 1000,
    criteria: Sequence[str] = PENALISED,
    draws: int = 1000,
    latent: Sequence[str] | None = None,
    potentials: Potentials = None,
    rebuild: bool = False,
    executor: Executor | None = None,
    checkpoint: study.File = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Deviance:
    """Fit each of `models` to data sets from `truth`, and score it on a fresh one of the same size.

    `train` and `test` are the two deviances at the MLE, and AIC and AICc predict `test`. Only the
    `criteria` listed are reported. "waic" or "loo" samples each posterior (`draws` long), and adds
    what those two predict: `test_posterior`, the deviance of the posterior predictive density.
    """
    asked = [criteria] if isinstance(criteria, str) else criteria
    if (unknown := [name for name in asked if name not in PENALISED + BAYESIAN]) or not asked:
        raise ValueError(f"criteria must be among {listed(PENALISED + BAYESIAN)}; got {unknown}.")
    chosen = tuple(name for name in PENALISED + BAYESIAN if name in asked)
    require_count("draws", draws, 100)
    models, truth = by_name(models), as_truth(truth)
    if not (sizes := list(dict.fromkeys(np.atleast_1d(np.array(n, object))))):
        raise ValueError("n must hold at least one sample size.")
    settings = {"study": "deviance", "models": [*map(str, models)], "n": sizes, "criteria": chosen}
    runner = study.Runner(
        settings | {"draws": draws}, simulations, random_seed, executor, checkpoint, progressbar
    )
    reading, runs, datasets, findings = Reading(latent, potentials, rebuild), [], [], []
    for size in sizes:
        work, arrays = runner.run(
            partial(_Work, models, truth, size, runner.seed, reading, chosen, draws)
        )
        causes, k = arrays.pop("cause"), arrays.pop("k")
        coords = {"model": list(models), "n": work.world.n}
        runs.append(xr.Dataset({n: (("run", "model"), a) for n, a in arrays.items()}, coords))
        figures = {name: study.mean_and_error(each) for name, each in arrays.items()}
        figures |= {f"picked_by_{name}": _picks(arrays[name]) for name in chosen}
        known = [fitter.model.space.size for fitter in work.fitters]
        variables = {"k": ("model", known if (k == known).all() else k.mean(axis=0))}
        variables |= study.with_errors(["model"], figures)
        variables["failed"] = "model", (causes != "").sum(axis=0)
        datasets.append(xr.Dataset(variables, coords))
        for name, own in zip(models, causes.T, strict=True):
            findings += study.failure_findings(f"At n = {work.world.n}, the model {name}", own)
    return Deviance(
        dataset=xr.concat(datasets, "n"),
        runs=xr.concat(runs, "n"),
        criteria=chosen,
        findings=findings,
        simulations=simulations,
        random_seed=runner.seed,
    )


def _picks(scores: Floats) -> tuple[Floats, Floats]:
    """Each model's share of the lowest scores. Ties are split, and a failed fit cannot win."""
    lowest = np.fmin.reduce(scores, axis=1, keepdims=True)
    winners = np.isclose(scores, lowest, rtol=1e-12, atol=1e-7)
    with np.errstate(invalid="ignore"):
        return study.mean_and_error(winners / winners.sum(axis=1, keepdims=True))


class _Work:
    def __init__(
        self,
        models: Mapping[str, Any],
        truth: Truth | Generate,
        n: int | None,
        seed: int,
        reading: Reading,
        criteria: Sequence[str],
        draws: int,
    ) -> None:
        self.world, self._criteria, self._draws = world_of(truth, n, seed), criteria, draws
        self._is_bayesian = bool(set(criteria) & set(BAYESIAN))

        def prepared(name: str) -> Fitter:
            with study.about(name):
                with python_lock:
                    candidate = Candidate(models[name], self.world, reading, self._is_bayesian)
                if not (fitter := Fitter(candidate)).carries_over:
                    raise ModelError(
                        "It is shaped by its own data (centred, scaled, or with knots or terms "
                        "chosen from them), so its estimates mean something else in the model of "
                        "the test data. Use fixed numbers for those."
                    )
                if self._is_bayesian and fitter.model.rows.indivisible:
                    raise ModelError("WAIC and LOO need rows, but its likelihood is one term.")
            return fitter

        self.fitters = list(in_threads(prepared, models))
        readings = {str(n): f.model for n, f in zip(models, self.fitters, strict=True)}
        log_jacobians(readings, {})  # refuses likelihoods of different observations
        self.block = 4 if self._is_bayesian else min(fitter.block for fitter in self.fitters)

    def __call__(self, job: study.Job) -> Data:
        train, test = (self.world.draw(study.stream(job, self.world.n, i), job[2]) for i in (0, 1))
        columns = [self._score(fitter, train, test, job) for fitter in self.fitters]
        return {name: np.stack([each[name] for each in columns], axis=1) for name in columns[0]}

    def _score(self, fitter: Fitter, train: list[Data], test: list[Data], job: study.Job) -> Data:
        names = ["train", "test", *["test_posterior"] * self._is_bayesian, *self._criteria]
        scores = {name: np.full(len(train), np.nan) for name in names}
        k = np.full(len(train), fitter.model.space.size)
        fits, causes = fitter.fit(train)
        for fit in fits:
            at, model = fit.batch.positions, fit.batch.opened.model
            scores["train"][at], k[at] = -2 * fit.summit.value, model.space.size
            for name in set(PENALISED) & set(scores):
                scores[name][at] = scores["train"][at] + penalty(name, k[at[0]], model.rows.n)
            tests = (
                test if len(at) == len(test) and (np.diff(at) > 0).all() else [test[i] for i in at]
            )
            batches, reasons = fitter.candidate.pose(tests)
            for i, reason in zip(at, reasons, strict=True):
                causes[i] = reason
            posed: dict[int, Batch] = {}
            for batch in batches:
                if batch.opened.model.space.shapes != model.space.shapes:
                    for i in at[batch.positions]:
                        causes[i] = "other parameters in the model of the test data"
                    continue
                with python_lock:
                    objective = batch.likelihood()
                points, which = fit.summit.point[batch.positions], np.arange(len(batch.positions))
                scores["test"][at[batch.positions]] = -2 * objective.values(points, which)
                if self._is_bayesian:
                    posed |= {at[position]: batch[i] for i, position in enumerate(batch.positions)}
            for one in fit if posed else ():
                if (i := one.position) in posed:
                    rng = study.stream(job, self.world.n, 2, i)
                    try:
                        found = self._bayesian(fitter.candidate, one, train[i], posed[i], rng)
                    except EstimationError as error:
                        found, causes[i] = {}, first_sentence(error)
                    for name in found.keys() & scores.keys():
                        scores[name][i] = found[name]
        failed = np.array(causes) != ""
        scores = {name: np.where(failed, np.nan, each) for name, each in scores.items()}
        return scores | {"k": k, "cause": np.array(causes)}

    def _bayesian(
        self, candidate: Candidate, one: One, data: Data, test: Batch, rng: np.random.Generator
    ) -> dict[str, float]:
        draws = posterior_draws(candidate, data, one.posed, self._draws, rng)[0]
        space = one.model.space
        with python_lock:
            points = map_draws(space.unconstrain, {n: draws[n] for n in space.values}, space.size)

        def by_unit(posed: Batch) -> Floats:
            units = posed.opened.model.rows.of_term
            loglik = at_arguments(posed.opened.loglik, posed.arguments)
            totals = np.zeros((units.max() + 1, len(points)))
            np.add.at(totals, units, map_draws(loglik, points, one.maximum.objective.cost).T)
            return totals

        seen, unseen = by_unit(one.posed), by_unit(test)
        fitted, fresh = (
            logsumexp(each, axis=1, b=1 / len(points)).sum() for each in (seen, unseen)
        )
        return {
            "test_posterior": -2 * fresh,
            "waic": -2 * (fitted - seen.var(axis=1, ddof=1).sum()),
            "loo": -2 * smoothed_loo(seen, efficiency=1)[0].sum(),
        }
