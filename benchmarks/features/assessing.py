"""Checks, criteria, predictions and comparisons. Both sides work from one posterior's draws."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import bayeswork as bw
from benchmarks import inputs
from benchmarks.answers import Answer, Figure, of_replicates
from benchmarks.case import Case, Job, Sized, ours, peer
from benchmarks.peers import loops
from benchmarks.problems import Regression

STATISTICS = ["mean", "SD", "minimum", "maximum"]
NEW_ROWS = 500


def _file(problem: Regression) -> Path:
    return problem.csv().with_suffix(".posterior.nc")


@cache
def posterior(problem: Regression, draws: int) -> Any:
    fit = bw.nuts(problem.model(), draws=draws, random_seed=0, progressbar=False)
    fit.tree["posterior"].to_dataset().drop_attrs().to_netcdf(_file(problem))
    return fit


def _stock(problem: Regression, draws: int) -> tuple[Any, Any]:
    """A model, and a tree of the same draws."""
    import xarray as xr

    if not _file(problem).exists():
        posterior(problem, draws)
    return problem.model(), xr.DataTree.from_dict({"posterior": xr.load_dataset(_file(problem))})


def _replicated(model: Any, tree: Any, seed: int) -> NDArray:
    import pymc as pm

    found = pm.sample_posterior_predictive(tree, model, random_seed=seed, progressbar=False)
    y = found["posterior_predictive"]["y"].to_numpy()
    return y.reshape(-1, y.shape[-1])


def _of_statistics(table: Any) -> Answer:
    return Answer(of_replicates(table).figures)


def our_check(problem: Regression, draws: int) -> Job:
    check, fit = bw.check, posterior(problem, draws)
    return Job(
        lambda seed, _: check(fit, draws=4 * draws, random_seed=seed),
        lambda found: _of_statistics(found.replicated["y"][STATISTICS]),
    )


def stock_check(problem: Regression, draws: int) -> Job:
    model, tree = _stock(problem, draws)

    def run(seed: int, _: int) -> NDArray:
        y = _replicated(model, tree, seed)
        spread = y.std(axis=1, ddof=1)
        return np.column_stack([y.mean(axis=1), spread, y.min(axis=1), y.max(axis=1)])

    return Job(run, _of_statistics)


def _of_elpd(elpd: float) -> Answer:
    """The draws are the same. Only the smoothing of the weights may differ."""
    return Answer({"elpd": Figure(float(elpd), 0, 0.05)})


def our_criterion(problem: Regression, draws: int, name: str) -> Job:
    criterion, fit = getattr(bw, name), posterior(problem, draws)
    return Job(lambda *_: criterion(fit).elpd, _of_elpd)


def stock_criterion(problem: Regression, draws: int, name: str) -> Job:
    import arviz as az
    import pymc as pm
    from scipy.special import logsumexp

    model, tree = _stock(problem, draws)

    def run(*_: int) -> float:
        scored = pm.compute_log_likelihood(tree.copy(), model=model, progressbar=False)
        if name == "loo":
            return az.loo(scored).elpd
        terms = scored["log_likelihood"]["y"].to_numpy().reshape(4 * draws, -1)
        return (logsumexp(terms, axis=0) - np.log(len(terms)) - terms.var(axis=0, ddof=1)).sum()

    return Job(run, _of_elpd)


def _of_bands(mean: Any, lower: Any, upper: Any, draws: int) -> Answer:
    """A 2.5% quantile of normal draws has an error of 2.7 SDs over the root of their number."""
    mcse = 2.7 * np.mean(upper - lower) / 3.92 / np.sqrt(4 * draws)
    limits = Figure(np.array([lower, upper]), mcse)
    return Answer({"mean": Figure(np.asarray(mean), 0, 1e-6), "limits": limits})


def our_prediction(problem: Regression, draws: int) -> Job:
    fit, new = posterior(problem, draws), {"X": problem.arrays()[0][:NEW_ROWS] + 0.1}
    return Job(
        lambda seed, _: fit.predict(new, random_seed=seed).summary(),
        lambda table: _of_bands(table["mean"], table["new_lower"], table["new_upper"], draws),
    )


def stock_prediction(problem: Regression, draws: int) -> Job:
    import pymc as pm

    (model, tree), X = _stock(problem, draws), problem.arrays()[0][:NEW_ROWS] + 0.1

    def run(seed: int, _: int) -> tuple[NDArray, ...]:
        pm.set_data({"X": X}, model)
        means = tree["posterior"]["beta"].to_numpy().reshape(4 * draws, -1) @ X.T
        both = means, _replicated(model, tree, seed)
        return means.mean(axis=0), *[np.quantile(y, [0.025, 0.975], axis=0) for y in both][1]

    return Job(run, lambda bands: _of_bands(*bands, draws))


def rivals(problem: Regression) -> list[int]:
    """The numbers of columns in the models to compare."""
    return [problem.columns // 2, problem.columns]


def of_comparison(aic: Any, cv: Any, is_exact: bool) -> Answer:
    """Random folds move the cross-validated deviance by a few units. Its penalty is 2k."""
    cv = Figure(np.asarray(cv), 0, 0.02) if is_exact else Figure(np.asarray(cv), 2.0)
    return Answer({"aic": Figure(np.asarray(aic), 0, 1e-4), "cv": cv})


def our_comparison(problem: Regression, folds: int) -> Job:
    compare, is_exact = bw.compare, folds == problem.rows
    options = {"methods": ["mle"], "folds": "loo" if is_exact else folds, "progressbar": False}

    def run(seed: int, _: int) -> Any:
        models = {str(columns): problem.model(columns) for columns in rivals(problem)}
        return compare(models, random_seed=seed, **options).summary()

    return Job(run, lambda table: of_comparison(table["aic"], table["cv"], is_exact))


def statsmodels_comparison(problem: Regression, folds: int) -> Job:
    """For a logistic regression."""
    fit, (design, y) = loops.glm(problem.kind), problem.arrays()
    designs = [design[:, :columns] for columns in rivals(problem)]
    warms = [loops.Warm.at(fit(y, X)) for X in designs]

    def deviances(_: Any, fold: int) -> list[float]:
        out = np.arange(len(y)) % folds == fold  # the rows are in random order
        etas = [
            X[out] @ fit(y[~out], X[~out], warm).params
            for X, warm in zip(designs, warms, strict=True)
        ]
        return [2 * np.logaddexp(0, (1 - 2 * y[out]) * eta).sum() for eta in etas]

    loop = loops.over_cores(deviances, folds)
    return Job(
        lambda seed, cores: ([fit(y, X).aic for X in designs], loop(seed, cores).sum(axis=0)),
        lambda found: of_comparison(*found, folds == problem.rows),
        loops.start_processes,
    )


def cases(sized: Sized) -> Iterator[Case]:
    for name, line in inputs.regressions("linear", sized).items():
        given = line, max(sized(1000), 250) if "small" in name else 250
        for feature, own, theirs, *rest in [
            ("check", our_check, stock_check),
            ("loo", our_criterion, stock_criterion, "loo"),
            ("waic", our_criterion, stock_criterion, "waic"),
            ("predict", our_prediction, stock_prediction),
        ]:
            stock = peer("PyMC + ArviZ", theirs, *given, *rest)
            yield Case(f"{feature} {name}", ours(own, *given, *rest), [stock], shared=line)
    for name, glm in inputs.regressions("logistic", sized, 100_000).items():
        folds = glm.rows if "small" in name else 10
        loop = peer("statsmodels loop", statsmodels_comparison, glm, folds, parallel=True)
        yield Case(f"compare cv {name}", ours(our_comparison, glm, folds), [loop], shared=glm)
