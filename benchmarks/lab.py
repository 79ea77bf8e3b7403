"""Times two simulation studies against statsmodels loops, in one run, with compiling counted.

    uv run python benchmarks/lab.py [SCALE]

SCALE (1 by default) multiplies the number of data sets. The compile cache is off. The peer gets
its best settings: one BLAS thread, a start at the MLE, no rank check and no Hessian at the end. Its
coverage study is timed on a few data sets, since its rate is steady.
"""

import os

os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
import pymc as pm
import statsmodels.api as sm
from numpy.typing import NDArray
from scipy.special import expit
from threadpoolctl import threadpool_limits

from bayeswork import lab

N, RESAMPLES, BETA = 100, 1000, np.array([-0.5, 1.0, -0.7])
SIZES = (20, 100)


def logistic_data(rng: np.random.Generator, n: int) -> dict[str, NDArray]:
    X = np.column_stack([np.ones(n), rng.normal(size=(n, len(BETA) - 1))])
    return {"X": X, "y": (rng.random(n) < expit(X @ BETA)).astype(int)}


def our_coverage(count: int) -> lab.Coverage:
    example = logistic_data(np.random.default_rng(0), N)
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=len(BETA))
        pm.Bernoulli("y", logit_p=pm.Data("X", example["X"]) @ beta, observed=example["y"])
    return lab.coverage(
        model,
        logistic_data,
        n=N,
        simulations=count,
        methods=["wald", "bootstrap"],
        draws=RESAMPLES,
        true_values={"beta": BETA},
        random_seed=1,
    )


def peer_coverage(count: int) -> NDArray:
    """Each data set's percentile intervals' widths."""
    rng, widths = np.random.default_rng(1), []
    for _ in range(count):
        X, y = logistic_data(rng, N).values()
        start, estimates = sm.Logit(y, X).fit(disp=0).params, []
        for rows in rng.integers(N, size=(RESAMPLES, N)):
            model = sm.Logit(y[rows], X[rows], check_rank=False, hasconst=True)
            estimates.append(model.fit(start, disp=0, skip_hessian=True).params)
        widths.append(np.ptp(np.quantile(estimates, [0.025, 0.975], axis=0), axis=0))
    return np.array(widths)


def our_deviance(count: int) -> lab.Deviance:
    models, truth = lab.classic.models(), lab.classic.truth
    return lab.deviance(models, truth, n=SIZES, simulations=count, random_seed=1)


def peer_deviance(count: int) -> NDArray:
    """Axes (size, data set, model, in or out of sample)."""
    rng, found = np.random.default_rng(1), np.zeros((len(SIZES), count, 5, 2))
    for size, n in enumerate(SIZES):
        for run in range(count):
            (*x, y), (*new_x, new_y) = (lab.classic.truth(rng, n).values() for _ in range(2))
            X, new_X = (np.column_stack([np.ones(n), *each]) for each in (x, new_x))
            for k in range(1, 6):
                fit = sm.OLS(y, X[:, :k], hasconst=True).fit()
                squares = fit.ssr, ((new_y - new_X[:, :k] @ fit.params) ** 2).sum()
                found[size, run, k - 1] = n * np.log(2 * np.pi) + np.array(squares)
    return found


def rate[Result](study: Callable[[int], Result], count: int) -> tuple[float, Result]:
    """Data sets a second, and the result."""
    start = time.perf_counter()
    result = study(count)
    return count / (time.perf_counter() - start), result


def main(scale: float) -> None:
    warnings.simplefilter("ignore")  # statsmodels warns of each separated resample
    print("| Study | bayeswork, data sets a second | statsmodels | ratio |\n|---|---|---|---|")

    ours, study = rate(our_coverage, max(int(1000 * scale), 4))
    with threadpool_limits(1):
        theirs, widths = rate(peer_coverage, max(int(20 * scale), 3))
    width = study.dataset["width"].sel(interval="bootstrap")
    np.testing.assert_allclose(widths.mean(axis=0), width, rtol=1 / np.sqrt(len(widths)))
    print(f"| coverage | {ours:.1f} | {theirs:.2f} | {ours / theirs:.1f}x |")

    count = max(int(10_000 * scale), 50)
    ours, result = rate(our_deviance, count)
    with threadpool_limits(1):
        theirs, deviances = rate(peer_deviance, count)
    for column, name in enumerate(["train", "test"]):
        gaps = deviances[..., column].mean(axis=1) - result.dataset[name]
        assert (np.abs(gaps) < 6 * result.dataset[f"{name}_mcse"]).all()
    print(f"| deviance, at both sizes | {ours:.0f} | {theirs:.0f} | {ours / theirs:.1f}x |")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
