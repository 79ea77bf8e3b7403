"""Times the MLE of a random-intercept model as its groups grow tenfold.

uv run python benchmarks/groups.py
"""

import time

import numpy as np
import pymc as pm

import bayeswork as bw


def seconds_to_fit(groups: int, seed: int) -> float:
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(groups), 10)
    x = rng.normal(size=len(group))
    y = 5 + x + rng.normal(0, 2, groups)[group] + rng.normal(size=len(group))
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("mu"), pm.HalfNormal("tau"), shape=groups)
        pm.Normal("y", level[group] + pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y)
    start = time.perf_counter()
    fit = bw.mle(model)
    seconds = time.perf_counter() - start
    np.testing.assert_array_less(
        abs(fit.summary()["estimate"] - [5, 2, 1, 1]), 4 * fit.summary()["se"]
    )
    return seconds


def main() -> None:
    print("| groups of 10 rows | first fit | another data set of that shape |")
    print("|---|---|---|")
    for groups in (1_000, 10_000, 100_000):
        first, second = (seconds_to_fit(groups, seed) for seed in (0, 1))
        print(f"| {groups:,} | {first:.1f} s | {second:.1f} s |")


if __name__ == "__main__":
    main()
