"""The loops that a user would write around statsmodels or NumPy, at their best settings."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from benchmarks.answers import Answer
from benchmarks.case import CORES, Job

type Step = Callable[[np.random.Generator, int], Any]


def loop(step: Step, count: int, read: Callable[[NDArray], Answer]) -> Job:
    return Job(over_cores(step, count), read, start_processes)


def start_processes() -> None:
    Parallel(CORES)(delayed(glm)("logistic") for _ in range(CORES))


def over_cores(step: Step, count: int) -> Callable[[int, int], NDArray]:
    """Collects `step(rng, i)` for each i below `count`, in one process a core."""

    def part(seed: int, first: int, last: int) -> list[Any]:
        rng = np.random.default_rng([seed, first])
        with warnings.catch_warnings(action="ignore"):
            return [step(rng, i) for i in range(first, last)]

    def run(seed: int, cores: int) -> NDArray:
        edges = [count * i // cores for i in range(cores + 1)]
        with threads.limit(limits=1):  # threaded BLAS only slows these fits
            parts = Parallel(cores)(delayed(part)(seed, *edges[i : i + 2]) for i in range(cores))
        return np.array([each for found in parts for each in found])

    threads = ThreadpoolController()
    return run


class Warm(NamedTuple):
    """Where a refit starts, and the step below which it stops."""

    start: NDArray
    tol: NDArray

    @classmethod
    def at(cls, fit: Any) -> Self:
        """After a Newton step of 0.03 SE, the error is below our refits' 1e-3 SE."""
        return cls(fit.params, 0.03 * fit.bse)


def glm(kind: str) -> Callable[..., Any]:
    """statsmodels' fit, with no rank check, and for a warm refit no Hessian at the end."""
    from statsmodels.discrete.discrete_model import Logit, Poisson

    family = {"logistic": Logit, "poisson": Poisson}[kind]

    def fit(y: NDArray, X: NDArray, warm: Warm | None = None, **options: Any) -> Any:
        model = family(y, X, check_rank=False, hasconst=True, **options)
        if warm is None:
            return model.fit(disp=0)
        return model.fit(warm.start, disp=0, skip_hessian=True, tol=warm.tol)

    return fit
