"""Times the logistic cases bootstrap against warm-started statsmodels, in one run.

    uv run python benchmarks/bootstrap.py

The peer gets its best settings: a start at the MLE, no rank check and no Hessian at the end. It
runs once as a plain loop, and once as one single-threaded process a core.
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

import numpy as np
import statsmodels.api as sm
from numpy.typing import NDArray
from scipy.special import expit
from threadpoolctl import threadpool_limits

import bayeswork as bw

# Rows, coefficients, our replicates, the peer's replicates.
SIZES = [(1_000, 10, 2000, 2000), (100_000, 30, 2000, 60)]
CORES = os.cpu_count() or 1
REPEATS = 3


@cache
def problem(n: int, p: int) -> tuple[NDArray, NDArray, NDArray]:
    """Correlated predictors on different scales, a response, and statsmodels' MLE."""
    rng = np.random.default_rng(n)
    standard = rng.normal(size=(n, p - 1)) + 0.6 * rng.normal(size=(n, 1))
    y = (rng.random(n) < expit(standard @ rng.normal(size=p - 1) / np.sqrt(p) - 0.5)).astype(float)
    X = np.column_stack([np.ones(n), 3 + standard * rng.uniform(0.1, 10, p - 1)])
    return X, y, sm.Logit(y, X).fit(disp=0).params


def peer_replicates(n: int, p: int, count: int, seed: int) -> NDArray:
    X, y, start = problem(n, p)
    rng, estimates = np.random.default_rng(seed), []
    with threadpool_limits(1):  # threaded BLAS only slows these fits
        for _ in range(count):
            rows = rng.integers(n, size=n)
            model = sm.Logit(y[rows], X[rows], check_rank=False, hasconst=True)
            estimates.append(model.fit(start, disp=0, skip_hessian=True).params)
    return np.array(estimates)


def timed[Result](run: Callable[[], Result], repeats: int = REPEATS) -> tuple[float, Result]:
    """The shortest of a few runs, in seconds, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return min(times), result


def compare(n: int, p: int, ours: int, theirs: int, pool: ProcessPoolExecutor) -> str:
    import pymc as pm  # here, so that the peer's processes do not load it

    X, y, start = problem(n, p)

    def build() -> pm.Model:
        with pm.Model() as model:
            pm.Bernoulli("y", logit_p=X @ pm.Normal("beta", 0, 10, shape=p), observed=y)
        return model

    def bootstrap(model: pm.Model) -> bw.Fit:
        return bw.bootstrap(model, kind="cases", draws=ours, random_seed=0, progressbar=False)

    def in_processes() -> NDArray:
        jobs = [pool.submit(peer_replicates, n, p, theirs // CORES, i) for i in range(CORES)]
        return np.vstack([job.result() for job in jobs])

    model = build()
    cold, _ = timed(lambda: bootstrap(model), repeats=1)
    steady, fit = timed(lambda: bootstrap(model))
    new_model, _ = timed(lambda: bootstrap(build()))  # read and maximised again, but not compiled
    serial, replicates = timed(lambda: peer_replicates(n, p, theirs, 0))
    parallel, _ = timed(in_processes)

    se = fit.se["beta"].to_numpy()
    np.testing.assert_allclose(fit.estimate["beta"] / se, start / se, rtol=0, atol=1e-5)
    np.testing.assert_allclose(replicates.std(axis=0, ddof=1), se, rtol=4 / np.sqrt(theirs))
    rate, peer_rates = ours / steady, (theirs / serial, theirs / parallel)
    against = " | ".join(f"{each:,.1f} ({rate / each:.0f}x)" for each in peer_rates)
    overheads = f"{new_model - steady:.2f} s | {cold - new_model:.2f} s"
    return f"| {n:,} | {p} | {rate:,.0f} | {against} | {overheads} |"


def main() -> None:
    _ = bw.bootstrap  # import the libraries before the clock starts
    print("Replicates a second, and how many times faster bayeswork is:\n")
    peers = f"statsmodels | statsmodels, {CORES} processes"
    print(f"| n | p | bayeswork | {peers} | reading and MLE | compiling |")
    print("|---|---|---|---|---|---|---|")
    with ProcessPoolExecutor(CORES, mp_context=get_context("spawn")) as pool:
        for size in SIZES:
            print(compare(*size, pool))


if __name__ == "__main__":
    main()
