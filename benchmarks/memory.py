"""Peak memory of large jobs, each in a process of its own.

uv run python benchmarks/memory.py
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

# The call, rows, coefficients, its options.
JOBS = [
    ("bootstrap", 1_000_000, 20, {"draws": 20}),
    ("bootstrap", 1_000_000, 20, {"draws": 200}),
    ("bootstrap", 10_000, 20, {"draws": 1_000}),
    ("bootstrap", 10_000, 20, {"draws": 20_000}),
    ("analyze", 100_000, 10, {}),
]


def measure(call: str, n: int, p: int, options: dict[str, int]) -> tuple[float, float]:
    """Seconds and gigabytes, for a logistic regression."""
    import pymc as pm

    import bayeswork as bw

    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    y = rng.logistic(size=n) < X @ rng.normal(size=p) / np.sqrt(p)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Normal("beta", 0, 10, shape=p), observed=y)
    start = time.perf_counter()
    getattr(bw, call)(model, random_seed=0, progressbar=False, **options)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    print("| Call | n | p | Options | Seconds | Peak GB |\n|---|---|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for call, n, p, options in JOBS:
            seconds, peak = pool.submit(measure, call, n, p, options).result()
            print(
                f"| {call} | {n:,} | {p} | {options or ''} | {seconds:.0f} | {peak:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
