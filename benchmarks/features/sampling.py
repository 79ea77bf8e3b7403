"""NUTS and Gibbs, by the worst parameter's ESS a second of warm-up and sampling."""

import time
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any
from unittest.mock import patch

import numpy as np

import bayeswork as bw
from benchmarks import inputs, problems
from benchmarks.answers import Answer, elements, of_chains
from benchmarks.case import Case, Job, Sized, ours, peer
from benchmarks.peers import r
from benchmarks.problems import Gallery, Hierarchy, Problem, Regression, gallery


def _continuous(model: Any) -> list[str]:
    """In alphabetical order, as JAGS has them."""
    return sorted(rv.name for rv in model.free_RVs if rv.dtype.startswith("float"))


def our_sampler(problem: Problem, method: str, draws: int) -> Job:
    """`fit.seconds` leaves out finding the chains' starts, so that is timed and added."""
    sample, model = getattr(bw, method), problem.model()
    home = import_module(sample.__module__)
    name = {"nuts": "_prepare", "gibbs": "states_near_modes"}[method]
    find_starts, times = getattr(home, name), []

    def timed(*arguments: Any) -> Any:
        began = time.perf_counter()
        starts = find_starts(*arguments)
        times.append(time.perf_counter() - began)
        return starts

    def run(seed: int, _: int) -> tuple[Any, float]:
        times.clear()
        with patch.object(home, name, timed):
            fit = sample(model, draws=draws, random_seed=seed, progressbar=False)
        return fit.tree["posterior"], fit.seconds + sum(times)

    return Job(run, lambda found: of_chains(elements(found[0], _continuous(model)), found[1]))


def our_sampler_anew(problem: Problem, draws: int) -> Job:
    """NUTS keeps a model's modes with its compiled code. Here it searches for them every time."""
    job, home = our_sampler(problem, "nuts", draws), import_module(bw.nuts.__module__)

    def run(seed: int, cores: int) -> Any:
        with patch.object(home, "_default_search", home._search):
            return job.run(seed, cores)

    return Job(run, job.read)


def nutpie_sampler(problem: Problem, adaptation: str, draws: int) -> Job:
    import nutpie

    names = _continuous(problem.model())
    options = {"adaptation": adaptation, "draws": draws, "chains": 4, "save_warmup": False}

    def run(seed: int, cores: int) -> tuple[Any, float]:
        compiled, began = _compiled(problem), time.perf_counter()
        sampler = nutpie.sample(
            compiled, seed=seed, cores=cores, blocking=False, progress_bar=False, **options
        )
        sampler._sampler.wait(None)  # the public wait also builds the tree, which ours leaves out
        seconds = time.perf_counter() - began
        return sampler.wait()["posterior"], seconds

    return Job(run, lambda found: of_chains(elements(found[0], names), found[1]))


@cache
def _compiled(problem: Problem) -> Any:
    import nutpie

    return nutpie.compile_pymc_model(problem.model())


def jags_sampler(problem: Problem, draws: int) -> Job:
    def read(found: Any) -> Answer:
        return of_chains(np.moveaxis(np.array(found["draws"]), 2, 0), found["seconds"])

    if isinstance(problem, Gallery) and problem.name == "mixture":
        own = gallery("mixture")
        priors = {"centre": own.MEAN, "sd": own.MEAN_SD, "a": own.A, "b": own.B}
        return r.job("jags_mixture", problem, read, draws=draws, **priors)
    own, response = (gallery("linear"), "dist") if isinstance(problem, Gallery) else (problems, "y")
    priors = {"sd": own.PRIOR_SD, "a": own.A, "b": own.B}
    return r.job("jags_regression", problem, read, draws=draws, response=response, **priors)


def cases(sized: Sized) -> Iterator[Case]:
    draws = max(sized(1000), 250)

    def case(method: str, name: str, problem: Problem, peers: Any, target: float) -> Case:
        own = ours(our_sampler, problem, method, draws)
        return Case(f"{method} {name}", own, peers, target, "ESS", shared=problem)

    def jags(name: str, problem: Problem) -> Any:
        return peer("JAGS", jags_sampler, problem, 100 if "large" in name else draws, parallel=True)

    conjugate = {"linear cars small": Gallery("linear", "cars")}
    conjugate |= inputs.regressions("linear", sized)
    glms = {
        "logistic 1000x10 small": Regression("logistic", 1000, 10),
        "poisson 1000x10 small": Regression("poisson", 1000, 10),
        "logistic 5000x10 large": Regression("logistic", sized(5000), 10),
    }
    hierarchies = {
        "hierarchical sleepstudy small": inputs.SLEEPSTUDY,
        "hierarchical eight_schools small": Gallery("eight_schools", "eight_schools"),
        "hierarchical 500-groups large": Hierarchy(sized(500)),
    }
    for kind in ("linear", "logistic", "poisson"):
        hierarchies[f"hierarchical {kind} 100-groups medium"] = Hierarchy(sized(100), kind)
    for name, problem in (conjugate | glms | hierarchies).items():
        peers = [
            peer(f"nutpie {each}", nutpie_sampler, problem, each, draws, parallel="small" in name)
            for each in ("diag", "low_rank")
        ]
        yield case("nuts", name, problem, peers, 1 if name in hierarchies else 2)
        if "small" in name:
            anew = ours(our_sampler_anew, problem, draws)
            yield Case(f"nuts searching {name}", anew, peers, unit="ESS", shared=problem)
        if name in conjugate:
            yield case("gibbs", name, problem, [*peers, jags(name, problem)], 10)
    for name, mixture in inputs.mixtures(sized).items():
        yield case("gibbs", name, mixture, [jags(name, mixture)], 3)
