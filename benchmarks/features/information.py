"""The lab's studies of error and of samplers, and its divergences."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

import bayeswork as bw
from benchmarks.answers import Answer, Figure, mean_of
from benchmarks.case import Case, Job, Sized, ours, peer
from benchmarks.peers import loops

DEGREES, NOISE = (1, 3, 5), 0.5


def _powers(n: int, degree: int) -> NDArray:
    return np.vander(np.linspace(-1, 1, n), degree + 1, increasing=True)


def _wave(n: int) -> NDArray:
    return np.sin(3 * np.linspace(-1, 1, n))


def our_bias_variance(n: int, count: int) -> Job:
    import pymc as pm

    def polynomial(degree: int) -> Any:
        with pm.Model() as model:
            mean = pm.math.dot(_powers(n, degree), pm.Normal("beta", 0, 10, shape=degree + 1))
            pm.Normal("y", mean, NOISE, observed=_wave(n))
        return model

    def truth(rng: np.random.Generator, n: int) -> dict[str, NDArray]:
        return {"x": np.linspace(-1, 1, n), "y": rng.normal(_wave(n), NOISE)}

    def read(study: Any) -> Answer:
        table = study.summary()
        names = "bias2", "variance", "test_error"
        figures = {name: Figure(*table[[name, f"{name}_mcse"]].to_numpy().T) for name in names}
        return Answer(figures, count)

    study, models = bw.lab.bias_variance, {str(degree): polynomial(degree) for degree in DEGREES}
    options = {"n": n, "simulations": count, "mean": lambda data: np.sin(3 * data["x"])}
    return Job(lambda seed, _: study(models, truth, random_seed=seed, **options), read)


def statsmodels_bias_variance(n: int, count: int) -> Job:
    from statsmodels.regression.linear_model import OLS

    designs, true = [_powers(n, degree) for degree in DEGREES], _wave(n)

    def curves(rng: np.random.Generator, _: int) -> list[NDArray]:
        y, new = rng.normal(true, NOISE, (2, n))
        return [new, *(OLS(y, X, hasconst=True).fit().fittedvalues for X in designs)]

    def read(found: NDArray) -> Answer:
        new, fits = found[:, :1], found[:, 1:]
        centred, bias = fits - fits.mean(axis=0), fits.mean(axis=0) - true
        variance = mean_of((centred**2).mean(axis=2) * count / (count - 1))
        error = np.hypot(mean_of(2 * (bias * centred).mean(axis=2)).mcse, variance.value / count)
        figures = {"bias2": Figure((bias**2).mean(axis=1) - variance.value / count, error)}
        figures |= {"variance": variance, "test_error": mean_of(((new - fits) ** 2).mean(axis=2))}
        return Answer(figures, count)

    return loops.loop(curves, count, read)


def _line(n: int) -> Any:
    import pymc as pm

    with pm.Model() as model:
        mean = pm.math.dot(_powers(n, 1), pm.Normal("beta", 0, 1, shape=2))
        pm.Normal("y", mean, 1, observed=pm.Data("seen", _wave(n)))
    return model


def _of_ranks(mean_ranks: Any, count: int) -> Answer:
    return Answer({"mean rank": Figure(np.asarray(mean_ranks), np.sqrt(1 / 12 / count))}, count)


def our_calibration(n: int, count: int) -> Job:
    study, model = bw.lab.calibration, _line(n)
    return Job(
        lambda seed, _: study(model, ["nuts"], simulations=count, random_seed=seed),
        lambda found: _of_ranks(found.summary()["mean_rank"][:2], count),
    )


def nutpie_calibration(n: int, count: int) -> Job:
    """Compiled once, and given each data set as data."""
    import nutpie

    X, compiled = _powers(n, 1), nutpie.compile_pymc_model(_line(n))
    options = {"tune": 300, "draws": 1000, "chains": 1, "progress_bar": False, "save_warmup": False}

    def run(seed: int, cores: int) -> NDArray:
        def ranks(number: int) -> NDArray:
            rng = np.random.default_rng([seed, number])
            own = compiled.with_data(seen=rng.normal(X @ (beta := rng.normal(size=2))))
            tree = nutpie.sample(own, seed=1000 * seed + number, **options)
            return (tree["posterior"]["beta"].to_numpy()[0, ::10] < beta).mean(axis=0)

        with ThreadPoolExecutor(cores) as pool:
            return np.mean(list(pool.map(ranks, range(count))), axis=0)

    return Job(run, lambda ranks: _of_ranks(ranks, count))


def _of_nats(value: Any) -> Answer:
    return Answer({"nats": Figure(float(value), 0, 1e-7)})


def our_divergence(count: int) -> Job:
    """From a gamma to a lognormal, for each of `count` shapes."""
    import pymc as pm

    divergence, shapes = bw.lab.kl_divergence, np.linspace(2, 6, count)
    return Job(
        lambda *_: divergence(pm.Gamma.dist(shapes, 1), pm.LogNormal.dist(np.log(shapes), 0.6)),
        _of_nats,
    )


def scipy_divergence(count: int) -> Job:
    from scipy import integrate, stats

    def run(*_: int) -> float:
        shapes = np.linspace(2, 6, count)
        p, q = stats.gamma(shapes), stats.lognorm(0.6, scale=shapes)

        def terms(x: float) -> NDArray:
            log_p = p.logpdf(x)
            return np.exp(log_p) * (log_p - q.logpdf(x))

        return integrate.quad_vec(terms, 0, np.inf)[0].mean()

    return Job(run, _of_nats)


def cases(sized: Sized) -> Iterator[Case]:
    for size, n, count, checks, pairs in [
        ("small", 50, 1000, 40, 1),
        ("large", 1000, 4000, 100, 1000),
    ]:
        own = ours(our_bias_variance, n, sized(count))
        loop = peer("statsmodels loop", statsmodels_bias_variance, n, sized(1000), parallel=True)
        yield Case(
            f"lab bias_variance {n}x{count} {size}", own, [loop], unit="data sets", shared="lab"
        )
        own, loop = (
            ours(our_calibration, n, sized(checks)),
            peer("nutpie", nutpie_calibration, n, 24),
        )
        yield Case(
            f"lab calibration {n}x{checks} {size}", own, [loop], unit="data sets", shared="lab"
        )
        own, stock = ours(our_divergence, pairs), peer("SciPy", scipy_divergence, pairs)
        yield Case(f"lab kl_divergence {pairs} {size}", own, [stock], shared="lab")
