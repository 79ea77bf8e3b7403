"""Every kind of bootstrap, bagging and bumping. The fit to the data itself is off the clock."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import bayeswork as bw
from benchmarks import inputs
from benchmarks.answers import Answer, Figure, elements, mean_of, of_replicates
from benchmarks.case import Case, Job, Sized, ours, peer
from benchmarks.features.fitting import MIXTURE
from benchmarks.peers import loops, r
from benchmarks.problems import Problem, Regression

KINDS = ("cases", "bayesian", "parametric", "residual", "wild")


def our_bootstrap(problem: Problem, kind: str, draws: int, names: list[str]) -> Job:
    bootstrap, model = bw.bootstrap, problem.model()
    return Job(
        lambda seed, _: bootstrap(
            model, kind=kind, draws=draws, random_seed=seed, progressbar=False
        ),
        lambda fit: of_replicates(elements(fit.tree["posterior"], names)[:, 0].T),
    )


def r_bootstrap(name: str, problem: Problem, count: int, options: dict[str, str]) -> Job:
    return r.job(name, problem, of_replicates, count=count, **options)


def statsmodels_bootstrap(problem: Regression, count: int) -> Job:
    fit, (X, y) = loops.glm(problem.kind), problem.arrays()
    warm = loops.Warm.at(fit(y, X))

    def refit(rng: np.random.Generator, _: int) -> NDArray:
        rows = rng.integers(len(y), size=len(y))
        return fit(y[rows], X[rows], warm).params

    return loops.loop(refit, count, of_replicates)


def least_squares(X: NDArray, y: NDArray) -> NDArray:
    """By the normal equations, several times faster than `lstsq` and exact enough here."""
    return np.linalg.solve(X.T @ X, y @ X)


def numpy_bootstrap(problem: Regression, kind: str, count: int) -> Job:
    X, y = problem.arrays()
    n, fitted = len(y), X @ least_squares(X, y)
    residuals = y - fitted
    sd, solver = residuals.std(), np.linalg.pinv(X)

    def refit(rng: np.random.Generator, _: int) -> NDArray:
        match kind:
            case "cases":
                rows = rng.integers(n, size=n)
                return least_squares(X[rows], y[rows])
            case "bayesian":
                roots = np.sqrt(rng.exponential(size=n))
                return least_squares(X * roots[:, None], y * roots)
            case "parametric":
                return solver @ (fitted + sd * rng.normal(size=n))
            case "residual":
                return solver @ (fitted + residuals[rng.integers(n, size=n)])
        return solver @ (fitted + residuals * (2 * rng.integers(2, size=n) - 1))

    return loops.loop(refit, count, of_replicates)


def _of_bag(oob_error: float, draws: int, steadiness: float = 1) -> Answer:
    """Over so many resamples the error wanders by less than this share of itself."""
    return Answer({"out-of-bag error": Figure(oob_error, 0, oob_error / steadiness / draws**0.5)})


def our_bag(problem: Regression, draws: int) -> Job:
    bag, model = bw.bag, problem.model()
    return Job(
        lambda seed, _: bag(model, draws=draws, random_seed=seed, progressbar=False),
        lambda fit: _of_bag(fit.oob_error, draws, steadiness=10),
    )


def numpy_bag(problem: Regression, draws: int) -> Job:
    X, y = problem.arrays()

    def left_out(rng: np.random.Generator, _: int) -> NDArray:
        rows = rng.integers(len(y), size=len(y))
        predicted = X @ least_squares(X[rows], y[rows])
        predicted[rows] = np.nan
        return predicted

    def read(predicted: NDArray) -> Answer:
        return _of_bag(np.nanmean((y - np.nanmean(predicted, axis=0)) ** 2), draws, steadiness=10)

    return loops.loop(left_out, draws, read)


def bagged_trees(problem: Regression, draws: int, is_ours: bool) -> Job:
    from sklearn.ensemble import BaggingRegressor
    from sklearn.tree import DecisionTreeRegressor

    (X, y), tree = problem.arrays(), DecisionTreeRegressor(max_depth=4)
    bag = bw.bag if is_ours else None

    def run(seed: int, cores: int) -> float:
        if bag:
            return bag(tree, X, y, draws=draws, random_seed=seed, progressbar=False).oob_error
        bagged = BaggingRegressor(tree, draws, oob_score=True, n_jobs=cores, random_state=seed)
        return np.mean((y - bagged.fit(X, y).oob_prediction_) ** 2)

    return Job(run, lambda error: _of_bag(error, draws, steadiness=3))


def _of_losses(losses: NDArray) -> Answer:
    return Answer({"own": Figure(losses[0], 0, 1e-4), "resamples'": mean_of(losses[1:])})


def our_bump(problem: Regression, draws: int) -> Job:
    bump, model, options = bw.bump, problem.model(), {"loss": "absolute", "progressbar": False}
    return Job(
        lambda seed, _: bump(model, draws=draws, random_seed=seed, **options).losses, _of_losses
    )


def numpy_bump(problem: Regression, draws: int) -> Job:
    X, y = problem.arrays()

    def loss(rng: np.random.Generator, i: int) -> float:
        rows = rng.integers(len(y), size=len(y)) if i else slice(None)
        return np.abs(y - X @ least_squares(X[rows], y[rows])).sum()

    return loops.loop(loss, 1 + draws, _of_losses)


def cases(sized: Sized) -> Iterator[Case]:
    def case(name: str, problem: Problem, kind: str, draws: int, names: Any, *rest: Any) -> Case:
        own = ours(our_bootstrap, problem, kind, sized(draws), names)
        return Case(f"bootstrap {kind} {name}", own, *rest, unit="refits", shared=problem)

    def in_r(tool: str, job: str, problem: Problem, count: int, **options: str) -> Any:
        return peer(tool, r_bootstrap, job, problem, sized(count), options, parallel=True)

    glms = {"logistic 200x5 small": Regression("logistic", 200, 5)}
    glms |= inputs.regressions("logistic", sized, 100_000)
    glms |= {"poisson 1000x10 small": Regression("poisson", 1000, 10)}
    # Our replicates, and then the peers'.
    counts = [(2000, 1000), (2000, 600), (500, 16), (2000, 600)]
    for (name, glm), (draws, count) in zip(glms.items(), counts, strict=True):
        peers = [
            peer("statsmodels loop", statsmodels_bootstrap, glm, sized(count), parallel=True),
            in_r("boot + glm.fit", "boot_glm", glm, count, kind=glm.kind),
        ]
        yield case(name, glm, "cases", draws, ["beta"], peers, 20)

    linears = inputs.regressions("linear", sized).items()
    for (name, line), count, trees in zip(linears, (2000, 200), (100, 24), strict=True):
        for kind in KINDS:
            peers = [peer("NumPy loop", numpy_bootstrap, line, kind, sized(count), parallel=True)]
            peers += [in_r("boot + .lm.fit", "boot_lm", line, count)] * (kind == "cases")
            yield case(name, line, kind, 2000, ["beta"], peers, 3)
        for feature, own, theirs in [("bag", our_bag, numpy_bag), ("bump", our_bump, numpy_bump)]:
            loop = peer("NumPy loop", theirs, line, sized(200), parallel=True)
            yield Case(f"{feature} {name}", ours(own, line, sized(200)), [loop], shared=line)
        stock = peer("scikit-learn", bagged_trees, line, sized(trees), False, parallel=True)
        own = ours(bagged_trees, line, sized(trees), True)
        yield Case(f"bag trees {name}", own, [stock], shared=line)

    sizes = [(2000, 100), (2000, 80), (500, 30)]
    for (name, mixed), (draws, count) in zip(
        inputs.mixed_models(sized).items(), sizes, strict=True
    ):
        peers = [in_r("lme4 bootMer", "boot_lmer", mixed, count, formula=mixed.formula)]
        yield case(name, mixed, "parametric", draws, mixed.names, peers, 5)

    sizes = [(2000, 2000), (500, 200)]
    for (name, mixture), (draws, count) in zip(inputs.mixtures(sized).items(), sizes, strict=True):
        peers = [in_r("mclust", "boot_mclust", mixture, count)]
        yield case(name, mixture, "cases", draws, MIXTURE, peers, 2)
