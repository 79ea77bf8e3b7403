"""The lab's simulation studies, with compiling counted."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import bayeswork as bw
from benchmarks.answers import Answer, Figure, mean_of
from benchmarks.case import Case, Job, Sized, ours, peer
from benchmarks.peers import loops

BETA, SIZES = np.array([-0.5, 1.0, -0.7]), (20, 100)


def logistic_data(rng: np.random.Generator, n: int) -> dict[str, NDArray]:
    X = np.column_stack([np.ones(n), rng.normal(size=(n, len(BETA) - 1))])
    return {"X": X, "y": (rng.logistic(X @ BETA) > 0).astype(int)}


def of_coverage(table: Any, count: int) -> Answer:
    """From a study's summary."""
    rows = table[table["method"] == "bootstrap"].sort_values("parameter")
    width = rows["width"].to_numpy(), rows["width_mcse"].to_numpy()
    return _of_intervals(rows["coverage"].to_numpy(), Figure(*width), count)


def _of_intervals(coverage: NDArray, width: Figure, count: int) -> Answer:
    """A few data sets may all be covered, so the error is that of a coverage of 90%."""
    return Answer({"coverage": Figure(coverage, 0.3 / np.sqrt(count)), "width": width}, count)


def our_coverage(n: int, count: int, resamples: int) -> Job:
    import pymc as pm

    lab, example = bw.lab, logistic_data(np.random.default_rng(0), n)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=len(BETA))
        pm.Bernoulli("y", logit_p=pm.Data("X", example["X"]) @ beta, observed=example["y"])
    options = {"n": n, "simulations": count, "draws": resamples, "true_values": {"beta": BETA}}
    options |= {"methods": ["wald", "bootstrap"]}
    return Job(
        lambda seed, _: lab.coverage(model, logistic_data, random_seed=seed, **options),
        lambda study: of_coverage(study.summary().reset_index(), count),
    )


def coverage_loop(draw: Callable[..., Any], truth: NDArray, count: int, resamples: int) -> Job:
    """`draw(rng)` gives the X and y of a logistic regression."""
    fit = loops.glm("logistic")

    def limits(rng: np.random.Generator, _: int) -> NDArray:
        X, y = draw(rng)
        warm, samples = loops.Warm.at(fit(y, X)), rng.integers(len(y), size=(resamples, len(y)))
        estimates = [fit(y[rows], X[rows], warm).params for rows in samples]
        return np.quantile(estimates, [0.025, 0.975], axis=0)

    def read(found: NDArray) -> Answer:
        lower, upper = found.swapaxes(0, 1)
        covered = (lower < truth) & (truth < upper)
        return _of_intervals(covered.mean(axis=0), mean_of(upper - lower), count)

    return loops.loop(limits, count, read)


def statsmodels_coverage(n: int, count: int, resamples: int) -> Job:
    return coverage_loop(lambda rng: logistic_data(rng, n).values(), BETA, count, resamples)


def of_deviance(table: Any, count: int) -> Answer:
    """From a study's summary."""
    table = table.sort_values(["n", "k"])
    columns = {name: table[[name, f"{name}_mcse"]].to_numpy().T for name in ("train", "test")}
    return Answer({name: Figure(*each) for name, each in columns.items()}, count)


def our_deviance(sizes: tuple[int, ...], count: int) -> Job:
    lab = bw.lab
    given, options = (lab.classic.models(), lab.classic.truth), {"n": sizes, "simulations": count}
    return Job(
        lambda seed, _: lab.deviance(*given, random_seed=seed, **options),
        lambda study: of_deviance(study.summary().reset_index(), count),
    )


def statsmodels_deviance(sizes: tuple[int, ...], count: int) -> Job:
    from statsmodels.regression.linear_model import OLS

    def draw(rng: np.random.Generator, n: int) -> tuple[NDArray, NDArray]:
        X = np.column_stack([np.ones(n), rng.normal(size=(n, 4))])
        return X, rng.normal(0.15 * X[:, 1] - 0.4 * X[:, 2])

    def deviances(rng: np.random.Generator, _: int) -> list[NDArray]:
        found = []
        for n in sizes:
            (X, y), (new_X, new_y) = draw(rng, n), draw(rng, n)
            for k in range(1, 6):
                fit = OLS(y, X[:, :k], hasconst=True).fit()
                squares = fit.ssr, ((new_y - new_X[:, :k] @ fit.params) ** 2).sum()
                found.append(n * np.log(2 * np.pi) + np.array(squares))
        return found

    def read(found: NDArray) -> Answer:
        return Answer({"train": mean_of(found[..., 0]), "test": mean_of(found[..., 1])}, count)

    return loops.loop(deviances, count, read)


def cases(sized: Sized) -> Iterator[Case]:
    def case(name: str, own: Any, target: float, *theirs: Any) -> Case:
        loop = peer("statsmodels loop", *theirs, parallel=True)
        return Case(f"lab {name}", own, [loop], target, "data sets", "first", "stop")

    for name, count, resamples, target in [
        ("100x200 small", 100, 200, 1),
        ("1000x1000 large", 1000, sized(1000), 20),
    ]:
        own = ours(our_coverage, 100, sized(count), resamples)
        yield case(f"coverage {name}", own, target, statsmodels_coverage, 100, 8, resamples)
    for name, count, target in [("1000 small", 1000, 1), ("10000 large", 10_000, 3)]:
        own = ours(our_deviance, SIZES, sized(count))
        yield case(f"deviance {name}", own, target, statsmodels_deviance, SIZES, sized(1000))
