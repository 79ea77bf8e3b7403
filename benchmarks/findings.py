"""How often each finding fires: with its cause planted, and on models that are right.

uv run python benchmarks/findings.py [RUNS]
"""

import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

import bayeswork as bw

#: These say how the analysis went, and allege no fault.
NOTES = {"methods_agree", "nothing_conjugate", "failed_replicates", "loo_refitted"}

type Maker = Callable[[np.random.Generator], pm.Model]


def regression(X: Any, y: Any, prior_sd: float = 10, family: str = "normal") -> pm.Model:
    design = np.column_stack([np.ones(len(y)), X])
    with pm.Model() as model:
        eta = design @ pm.Normal("beta", 0, np.full(design.shape[1], float(prior_sd)))
        if family == "normal":
            pm.Normal("y", eta, pm.HalfNormal("sigma", 10), observed=y)
        elif family == "logistic":
            pm.Bernoulli("y", logit_p=eta, observed=y)
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=y)
    return model


def right(family: str, n: int, p: int, rng: np.random.Generator) -> pm.Model:
    X = rng.normal(size=(n, p - 1))
    eta = 0.5 + X.sum(axis=1) / (2 * np.sqrt(p))
    y = {
        "normal": eta + rng.normal(size=n),
        "logistic": rng.logistic(size=n) < eta,
        "poisson": rng.poisson(np.exp(eta)),
    }
    return regression(X, y[family], family=family)


def strong_prior(rng: np.random.Generator) -> pm.Model:
    x, noise = rng.normal(size=(2, 100))
    return regression(x, x + noise, prior_sd=0.3)


def unequal_variances(rng: np.random.Generator) -> pm.Model:
    x, noise = rng.normal(size=(2, 400))
    return regression(x, x + x * noise)


def overdispersion(rng: np.random.Generator) -> pm.Model:
    x = rng.normal(size=200)
    return regression(x, rng.poisson(np.exp(1 + x / 2) * rng.gamma(2, 0.5, 200)), family="poisson")


def three_events(rng: np.random.Generator) -> pm.Model:
    x = np.arange(200) < 100
    y = np.where(x, np.arange(200) < rng.integers(1, 4), rng.poisson(1, 200))
    return regression(x, y, family="poisson")


def past_a_bound(rng: np.random.Generator) -> pm.Model:
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", 0, 10), 1, observed=rng.normal(-0.3, 1, 100))
    return model


def separation(rng: np.random.Generator) -> pm.Model:
    x = rng.normal(size=40)
    return regression(x, x > 0, family="logistic")


def outlier(rng: np.random.Generator) -> pm.Model:
    x, noise = rng.normal(size=(2, 100))
    x[0], noise[0] = 3, -8
    return regression(x, x + noise)


def two_modes(rng: np.random.Generator) -> pm.Model:
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0, 10) ** 2, 1, observed=rng.normal(4, 1, 100))
    return model


#: The finding, its cause, the data, and the methods that it needs.
PLANTED: list[tuple[str, str, Maker, list[str]]] = [
    ("prior_moves_estimate", "a slope of 1, prior SD 0.3, n = 100", strong_prior, ["mle", "nuts"]),
    ("wrong_variance", "error SD proportional to x, n = 400", unequal_variances, ["mle"]),
    ("skewed_likelihood", "a Poisson group with 1 to 3 events", three_events, ["mle"]),
    ("boundary", "a mean 3 SEs outside its prior's range", past_a_bound, ["mle"]),
    ("no_mle", "separation, n = 40", separation, ["mle", "nuts"]),
    ("influential_unit", "one error of 8 SDs at x = 3, n = 100", outlier, ["mle"]),
    ("aic_assumptions", "overdispersed counts, n = 200", overdispersion, ["mle"]),
    ("aic_assumptions", "k = 6, n = 20", partial(right, "normal", 20, 5), ["mle"]),
    ("high_r_hat", "two separate modes", two_modes, ["nuts"]),
]
RIGHT = [("normal", 100, 2), ("logistic", 400, 5), ("poisson", 400, 10), ("normal", 1000, 40)]


def codes(make: Maker, runs: int, methods: list[str] | None) -> list[set[str]]:
    """The findings on each of `runs` simulated data sets."""
    analyses = (
        bw.analyze(
            make(np.random.default_rng(run)), methods=methods, random_seed=run, progressbar=False
        )
        for run in range(runs)
    )
    return [{finding.code for finding in analysis.findings} for analysis in analyses]


def main(runs: int) -> None:
    print("| Finding | Planted cause | Fired |\n|---|---|---|")
    for code, cause, make, methods in PLANTED:
        fired = sum(code in found for found in codes(make, runs, methods))
        print(f"| `{code}` | {cause} | {fired} of {runs} |", flush=True)
    print("\n| Right model | n | Coefficients | Any alarm | Which |\n|---|---|---|---|---|")
    for family, n, p in RIGHT:
        alarms = [found - NOTES for found in codes(partial(right, family, n, p), runs, None)]
        which = ", ".join(
            f"`{code}` {count}" for code, count in sum(map(Counter, alarms), Counter()).items()
        )
        print(
            f"| {family} | {n} | {p} | {sum(map(bool, alarms))} of {runs} | {which} |", flush=True
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50)
