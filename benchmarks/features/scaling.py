"""Ten times the rows, groups or draws, against the same job at a tenth; and many models in turn.

The two sizes have one truth, so their estimates must agree. A ratio of 1 is linear growth.
"""

import gc
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import psutil

import bayeswork as bw
from benchmarks.answers import Answer, Figure
from benchmarks.case import Case, Job, Sized, ours, peer
from benchmarks.problems import Hierarchy, Problem, Regression

NEARLY_LINEAR = 0.8
KINDS = ("linear", "logistic", "poisson")
GROWTH = "MB kept a model"


def sized_job(method: str, problem: Problem, work: int, options: dict[str, Any]) -> Job:
    fit_by = getattr(bw, method)
    options = options if method == "mle" else options | {"progressbar": False}

    def read(fit: Any) -> Answer:
        table = (fit.fits["mle"] if method == "analyze" else fit).summary()
        estimate, se = table[["estimate", "se"]].to_numpy().T
        figures = {"estimate": Figure(estimate, se)}
        if isinstance(problem, Regression) and "draws" in options:
            spread = np.log(se * np.sqrt(problem.rows))
            figures["log SE of one row"] = Figure(spread, options["draws"] ** -0.5)
        return Answer(figures, work)

    problem.frame()
    return Job(lambda seed, _: fit_by(problem.model(), random_seed=seed, **options), read)


def many_models(count: int) -> Job:
    """No two have the same shape. Every tenth is sampled too. Caches fill and empty in turn."""
    analyze = bw.analyze

    def run(seed: int, _: int) -> list[float]:
        sizes = []
        for i in range(count):
            model = Regression(KINDS[i % 3], 150 + i, 2 + i % 7).model()
            methods = ["mle", "bootstrap"] if i % 10 else None
            options = {"draws": 200, "bootstrap_draws": 200, "progressbar": False}
            analyze(model, methods=methods, random_seed=seed, **options)
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss / 2**20)
        return sizes

    def read(sizes: list[float]) -> Answer:
        early, late = max(sizes[: count // 2]), max(sizes[count // 2 :])
        growth = (late - early) / (count / 2)
        note = f"{growth:.2f} {GROWTH}; peaks of {early:,.0f} and {late:,.0f} MB in the two halves"
        return Answer({GROWTH: Figure(max(growth, 0))}, count, note=note)

    return Job(run, read)


def cases(sized: Sized) -> Iterator[Case]:
    def case(method: str, unit: str, top: int, job_of: Any, is_long: bool = False) -> Case:
        def arguments(size: int) -> tuple[Any, ...]:
            problem, options = job_of(size)
            return method, problem, size, options

        size = max(sized(top), 1000)
        sides = (
            ours(sized_job, *arguments(size)),
            [peer("tenth", sized_job, *arguments(size // 10))],
        )
        return Case(f"scaling {unit} {method} {top}", *sides, NEARLY_LINEAR, unit, is_long=is_long)

    def logistic(rows: int) -> Regression:
        return Regression("logistic", rows, 10)

    for top in (200_000, 1_000_000):
        yield case("bootstrap", "rows", top, lambda n: (logistic(n), {"draws": 40}), top > 200_000)
    yield case("bootstrap", "draws", 20_000, lambda n: (logistic(2000), {"draws": n}))
    yield case("nuts", "draws", 10_000, lambda n: (logistic(300), {"draws": n}))
    yield case("mle", "groups", 10_000, lambda n: (Hierarchy(n), {}))
    yield case("mle", "groups", 100_000, lambda n: (Hierarchy(n), {}), is_long=True)
    yield case("analyze", "rows", 100_000, lambda n: (logistic(n), {}), is_long=True)

    leak = Case("memory 200 models", ours(many_models, sized(200)), [], unit="models")
    expected = {GROWTH: Figure(0, 0, 1)}
    yield replace(leak, judged="first", then="stop", expected=expected, is_long=True)
