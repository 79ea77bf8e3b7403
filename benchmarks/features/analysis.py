"""The whole of `bw.analyze` after `import pymc`, in a new process and then in a second."""

from collections.abc import Iterator
from typing import Any

import bayeswork as bw
from benchmarks.answers import Answer, Figure, elements, of_chains
from benchmarks.case import Case, Job, Sized, ours, peer
from benchmarks.problems import Regression


def of_analysis(tree: Any, names: list[str], loo: float) -> Answer:
    """`loo` is a deviance, whose Monte Carlo SD in these regressions is at most about 0.2."""
    figures = of_chains(elements(tree["posterior"], names)).figures
    return Answer(figures | {"loo": Figure(loo, 0.2)})


def our_analysis(problem: Regression) -> Job:
    model = problem.model()
    return Job(
        lambda seed, _: bw.analyze(model, random_seed=seed, progressbar=False),
        lambda found: of_analysis(found.tree, ["beta"], found.criteria.loc["loo", "value"]),
    )


def stock_analysis(problem: Regression) -> Job:
    import pymc as pm

    model, quiet = problem.model(), {"progressbar": False}

    def run(seed: int, cores: int) -> tuple[Any, list[str], float]:
        import arviz as az

        with model:
            pm.find_MAP(**quiet)
            tree = pm.sample(chains=4, cores=cores, random_seed=seed, **quiet)
            pm.compute_log_likelihood(tree, **quiet)
            pm.sample_posterior_predictive(tree, extend_inferencedata=True, **quiet)
        return tree, ["beta"], -2 * az.loo(tree).elpd

    return Job(run, lambda found: of_analysis(*found))


def cases(sized: Sized) -> Iterator[Case]:
    for name, problem in {
        "logistic 300x6 small": Regression("logistic", 300, 6),
        "linear 5000x10 large": Regression("linear", sized(5000), 10),
    }.items():
        sides = ours(our_analysis, problem), [peer("PyMC + ArviZ", stock_analysis, problem)]
        yield Case(f"analyze cold {name}", *sides, target=2, judged="first", then="restart")
        yield Case(f"analyze warm {name}", *sides, target=2, then="restart")
