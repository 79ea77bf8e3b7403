"""Tests, intervals and comparisons that each take many fits or many posteriors."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

import bayeswork as bw
from benchmarks import inputs
from benchmarks.answers import Answer, Figure, elements, mean_of, of_chains
from benchmarks.case import Case, Job, Sized, ours, peer
from benchmarks.features.assessing import rivals
from benchmarks.peers import loops
from benchmarks.problems import PRIOR_SD, A, B, Regression

LEVELS = np.array([0.025, 0.975])
QUIET = {"progressbar": False}


def _of_ratios(statistic: float, replicates: NDArray) -> Answer:
    figures = {"statistic": Figure(statistic, 0, 1e-4), "null mean": mean_of(replicates)}
    return Answer(figures, len(replicates))


def our_lrt(problem: Regression, draws: int) -> Job:
    lrt, models = bw.lrt, [problem.model(columns) for columns in rivals(problem)]
    return Job(
        lambda seed, _: lrt(*models, draws=draws, random_seed=seed, **QUIET),
        lambda test: _of_ratios(test.statistic, np.asarray(test.replicates)),
    )


def statsmodels_lrt(problem: Regression, count: int) -> Job:
    """For a logistic regression. Both refits start at the null's estimate."""
    fit, (X, y) = loops.glm(problem.kind), problem.arrays()
    few = X[:, : rivals(problem)[0]]
    null, full = fit(y, few), fit(y, X)
    start = np.pad(null.params, (0, X.shape[1] - few.shape[1]))
    warm, padded, eta = loops.Warm.at(null), loops.Warm(start, 0.03 * full.bse), few @ null.params

    def ratio(rng: np.random.Generator, _: int) -> float:
        new = (rng.logistic(eta) > 0).astype(int)
        return 2 * (fit(new, X, padded).llf - fit(new, few, warm).llf)

    return loops.loop(ratio, count, lambda found: _of_ratios(2 * (full.llf - null.llf), found))


def _of_limits(limits: Any, draws: int) -> Answer:
    """A BCa limit's error is about 3.5 SEs over the root of the number of replicates."""
    se = (limits[:, 1:] - limits[:, :1]) / 3.92
    return Answer({"limits": Figure(limits, 3.5 * se / np.sqrt(draws) * np.ones(2))}, draws)


def our_bca(problem: Regression, draws: int) -> Job:
    bootstrap, model = bw.bootstrap, problem.model()
    return Job(
        lambda seed, _: bootstrap(model, draws=draws, random_seed=seed, **QUIET).interval(
            method="bca"
        ),
        lambda limits: _of_limits(limits["beta"].to_numpy(), draws),
    )


def statsmodels_bca(problem: Regression, count: int, folds: int) -> Job:
    """The jackknife leaves out `folds` groups of rows, which is as many a replicate as ours."""
    from scipy.special import ndtr, ndtri

    fit, (X, y) = loops.glm(problem.kind), problem.arrays()
    warm, n = loops.Warm.at(fit(y, X)), len(y)

    def refit(rng: np.random.Generator, i: int) -> NDArray:
        rows = np.arange(n) % folds != i if i < folds else rng.integers(n, size=n)
        return fit(y[rows], X[rows], warm).params

    def read(found: NDArray) -> Answer:
        influences, replicates = found[:folds].mean(axis=0) - found[:folds], found[folds:]
        a = (influences**3).sum(axis=0) / (6 * (influences**2).sum(axis=0) ** 1.5)
        bias = ndtri((replicates < warm.start).mean(axis=0))
        shifted = bias + ndtri(LEVELS)[:, None]
        levels = ndtr(bias + shifted / (1 - a * shifted))
        return _of_limits(
            np.array(list(map(np.quantile, replicates.T, levels.T, strict=True))), count
        )

    return loops.loop(refit, folds + count, read)


def _of_posteriors(draws: NDArray) -> Answer:
    """From (element, resample, draw)."""
    centred = draws - draws.mean(axis=(1, 2), keepdims=True)
    variance = (centred**2).mean(axis=(1, 2))
    # The pooled variance is half within resamples, and half the variance of their means.
    spread = Figure(np.log(variance), np.sqrt(0.6 / draws.shape[1]))
    return Answer({"mean": mean_of(draws.mean(axis=2).T), "log variance": spread}, draws.shape[1])


def our_bayesbag(problem: Regression, count: int) -> Job:
    bag, model = bw.bag, problem.model()
    return Job(
        lambda seed, _: bag(model, posterior=True, draws=count, random_seed=seed, **QUIET),
        lambda fit: _of_posteriors(elements(fit.tree["posterior"], ["beta"])),
    )


def nutpie_bayesbag(problem: Regression, count: int) -> Job:
    """For a logistic regression: compiled once, and given each resample as data."""
    import nutpie
    import pymc as pm

    X, y = problem.arrays()
    with pm.Model() as model:
        eta = pm.Data("X", X) @ pm.Normal("beta", 0, 10, shape=problem.columns)
        pm.Bernoulli("y", logit_p=eta, observed=pm.Data("seen", y))
    compiled = nutpie.compile_pymc_model(model)
    options = {"tune": 100, "draws": 50, "chains": 1, "progress_bar": False, "save_warmup": False}

    def run(seed: int, cores: int) -> NDArray:
        def sample(number: int) -> NDArray:
            rows = np.random.default_rng([seed, number]).integers(len(y), size=len(y))
            own = compiled.with_data(X=X[rows], seen=y[rows].astype(model["seen"].dtype))
            tree = nutpie.sample(own, seed=1000 * seed + number, **options)
            return elements(tree["posterior"], ["beta"])

        with ThreadPoolExecutor(cores) as pool:
            return np.hstack(list(pool.map(sample, range(count))))

    return Job(run, _of_posteriors)


def _of_loo(deviances: Any, draws: int) -> Answer:
    return Answer({"loo": Figure(np.asarray(deviances), 12 / np.sqrt(4 * draws))})


def our_bayesian_comparison(problem: Regression, draws: int) -> Job:
    compare, models = bw.compare, {str(k): problem.model(k) for k in rivals(problem)}
    return Job(
        lambda seed, _: compare(models, methods=["nuts"], draws=draws, random_seed=seed, **QUIET),
        lambda found: _of_loo(found.summary()["loo"], draws),
    )


def arviz_comparison(problem: Regression, draws: int) -> Job:
    import arviz as az
    import nutpie
    import pymc as pm

    models = {str(k): problem.model(k) for k in rivals(problem)}
    compiled = {name: nutpie.compile_pymc_model(model) for name, model in models.items()}

    def run(seed: int, cores: int) -> Any:
        options = {"draws": draws, "chains": 4, "cores": cores, "seed": seed, "progress_bar": False}
        trees = {name: nutpie.sample(each, **options) for name, each in compiled.items()}
        for name, tree in trees.items():
            pm.compute_log_likelihood(tree, model=models[name], **QUIET)
        return az.compare(trees, round_to="none")

    return Job(run, lambda table: _of_loo(-2 * table["elpd"][list(models)], draws))


def _of_race(trees: Any) -> Answer:
    """The work is the effective draws of the weaker sampler."""
    both = [of_chains(elements(tree["posterior"], ["beta", "variance"])) for tree in trees]
    figures = {f"{name} {i}": f for i, each in enumerate(both) for name, f in each.figures.items()}
    return Answer(figures, min(each.work for each in both))


def our_race(problem: Regression, draws: int) -> Job:
    race, model = bw.race, problem.model()
    return Job(
        lambda seed, _: race(model, draws=draws, random_seed=seed, **QUIET),
        lambda found: _of_race(found.trees[method] for method in ("nuts", "gibbs")),
    )


def written_race(problem: Regression, draws: int) -> Job:
    """nutpie, a Gibbs sampler in NumPy, and ArviZ's summary of each."""
    import arviz as az
    import nutpie

    (X, y), compiled = problem.arrays(), nutpie.compile_pymc_model(problem.model())

    def chain(rng: np.random.Generator) -> Iterator[NDArray]:
        gram, cross, variance = X.T @ X, X.T @ y, 1.0
        for _ in range(100 + draws):
            root = np.linalg.cholesky(gram / variance + np.eye(len(gram)) / PRIOR_SD**2)
            centre = np.linalg.solve(root, cross / variance)
            beta = np.linalg.solve(root.T, centre + rng.normal(size=len(gram)))
            squares = y @ y - 2 * beta @ cross + beta @ gram @ beta
            variance = (B + squares / 2) / rng.gamma(A + len(y) / 2)
            yield np.append(beta, variance)

    def run(seed: int, cores: int) -> list[Any]:
        found = np.array([list(chain(rng))[100:] for rng in np.random.default_rng(seed).spawn(4)])
        trees = [
            nutpie.sample(
                compiled, draws=draws, chains=4, cores=cores, seed=seed, progress_bar=False
            ),
            az.from_dict({"posterior": {"beta": found[..., :-1], "variance": found[..., -1]}}),
        ]
        for tree in trees:
            az.summary(tree, var_names=["beta", "variance"])
        return trees

    return Job(run, _of_race)


def cases(sized: Sized) -> Iterator[Case]:
    def case(name: str, problem: Regression, unit: str, own: Any, theirs: Any) -> Case:
        return Case(name, own, [theirs], unit=unit, shared=problem)

    def loop(*arguments: Any) -> Any:
        return peer("statsmodels loop", *arguments, parallel=True)

    glms = {"logistic 1000x10 small": Regression("logistic", 1000, 10)}
    glms["logistic 5000x10 large"] = Regression("logistic", sized(5000), 10)
    for (name, glm), bags, draws in zip(glms.items(), (16, 4), (500, 250), strict=True):
        own, theirs = ours(our_lrt, glm, sized(1000)), loop(statsmodels_lrt, glm, sized(200))
        yield case(f"lrt {name}", glm, "data sets", own, theirs)
        own, theirs = ours(our_bca, glm, sized(2000)), loop(statsmodels_bca, glm, 400, 100)
        yield case(f"bootstrap bca {name}", glm, "refits", own, theirs)
        own, theirs = ours(our_bayesbag, glm, 40), peer("nutpie", nutpie_bayesbag, glm, 2 * bags)
        yield case(f"bayesbag {name}", glm, "resamples", own, theirs)
        theirs = peer("nutpie + ArviZ", arviz_comparison, glm, draws)
        yield case(
            f"compare loo {name}", glm, "calls", ours(our_bayesian_comparison, glm, draws), theirs
        )
    for name, line in inputs.regressions("linear", sized).items():
        draws = 1000 if "small" in name else 250
        theirs = peer("nutpie + NumPy", written_race, line, draws)
        yield case(f"race {name}", line, "ESS", ours(our_race, line, draws), theirs)
