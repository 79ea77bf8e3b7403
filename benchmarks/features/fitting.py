"""One fit: the MLE with its intervals, EM and formulas. Every call builds its model anew."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import bayeswork as bw
from benchmarks import inputs
from benchmarks.answers import Answer, Figure, of_maximum
from benchmarks.case import Case, Job, Sized, ours, peer
from benchmarks.peers import loops, r
from benchmarks.problems import Mixed, Problem, Regression

MIXTURE = ["mean", "variance", "weight"]


def our_maximum(problem: Problem, method: str = "mle") -> Job:
    fit_by = getattr(bw, method)

    def read(fit: Any) -> Answer:
        table = fit.summary()
        return of_maximum(table["estimate"].to_numpy(), table["se"].to_numpy(), fit.loglik)

    problem.frame()
    return Job(lambda *_: fit_by(problem.model()), read)


def _of_statsmodels(fit: Any) -> Answer:
    return of_maximum(fit.params, fit.bse, fit.llf)


def statsmodels_maximum(problem: Regression) -> Job:
    fit, (X, y) = loops.glm(problem.kind), problem.arrays()
    return Job(lambda *_: fit(y, X), _of_statsmodels)


def our_formula(problem: Regression) -> Job:
    formula, frame = bw.formula, problem.frame()
    fit_by, read = bw.mle, our_maximum(problem).read
    return Job(lambda *_: fit_by(formula(problem.formula(), frame, "bernoulli")), read)


def statsmodels_formula(problem: Regression) -> Job:
    from statsmodels.formula.api import logit

    frame = problem.frame()
    return Job(lambda *_: logit(problem.formula(), frame).fit(disp=0), _of_statsmodels)


def _of_limits(limits: Any) -> Answer:
    """From a row for each parameter. The tolerance is about 1e-3 SE."""
    limits = np.asarray(limits)
    return Answer({"limits": Figure(limits, 0, np.diff(limits) / 4000)})


def our_intervals(problem: Regression, method: str) -> Job:
    mle = bw.mle
    return Job(
        lambda *_: mle(problem.model()).summary(method=method)[["lower", "upper"]], _of_limits
    )


def statsmodels_sandwich(problem: Regression) -> Job:
    from statsmodels.discrete.discrete_model import Logit

    X, y = problem.arrays()
    return Job(
        lambda *_: Logit(y, X, check_rank=False).fit(disp=0, cov_type="HC0").conf_int(), _of_limits
    )


def statsmodels_profile(problem: Regression) -> Job:
    from scipy.optimize import root_scalar
    from scipy.stats import norm

    fit, (X, y), z = loops.glm(problem.kind), problem.arrays(), norm.ppf(0.975)
    best = fit(y, X)
    estimate, se, cov, top = best.params, best.bse, best.cov_params(), best.llf

    def limit(_: Any, i: int) -> float:
        """By secants on the root of the deviance, each refit starting on the Wald ellipse."""
        j, sign = i // 2, (-1, 1)[i % 2]
        others = np.arange(len(estimate)) != j
        rest = X[:, others]

        def excess(value: float) -> float:
            start = estimate + cov[j] / cov[j, j] * (value - estimate[j])
            warm = loops.Warm(start[others], 0.03 * se[others])
            return np.sqrt(2 * (top - fit(y, rest, warm, offset=value * X[:, j]).llf)) - z

        x0, x1 = estimate[j] + sign * z * se[j] * np.array([1, 1.02])
        return root_scalar(excess, x0=x0, x1=x1, xtol=0.01 * se[j]).root

    limits = loops.over_cores(limit, 2 * len(estimate))

    def run(seed: int, cores: int) -> NDArray:
        fit(y, X)  # the first fit counts on both sides
        return limits(seed, cores).reshape(-1, 2)

    return Job(run, _of_limits, loops.start_processes)


def _of_latent(estimate: Any, loglik: float) -> Answer:
    """R's optimisers stop at about 1e-3 SE."""
    estimate = np.asarray(estimate)
    figures = {"estimate": Figure(estimate, 0, 1e-3 * abs(estimate))}
    return Answer(figures | {"loglik": Figure(loglik, 0, 1e-3)})


def our_latent(problem: Problem, method: str, names: list[str]) -> Job:
    def read(fit: Any) -> Answer:
        return _of_latent(np.hstack([fit.estimate[name] for name in names]), fit.loglik)

    return our_maximum(problem, method)._replace(read=read)


def r_latent(problem: Problem) -> Job:
    def read(found: Any) -> Answer:
        return _of_latent(**found)

    if isinstance(problem, Mixed):
        return r.job("mle_lmer", problem, read, formula=problem.formula)
    return r.job("mle_mclust", problem, read)


def cases(sized: Sized) -> Iterator[Case]:
    for name, problem in inputs.regressions("logistic", sized, 100_000).items():
        plain = peer("statsmodels", statsmodels_maximum, problem)
        yield Case(f"mle {name}", ours(our_maximum, problem), [plain], shared=problem)
        for method, theirs in [
            ("sandwich", peer("statsmodels", statsmodels_sandwich, problem)),
            ("profile", peer("statsmodels loop", statsmodels_profile, problem, parallel=True)),
        ]:
            own = ours(our_intervals, problem, method)
            yield Case(f"{method} {name}", own, [theirs], shared=problem)
        theirs = peer("statsmodels", statsmodels_formula, problem)
        yield Case(f"formula {name}", ours(our_formula, problem), [theirs], shared=problem)

    problem = Regression("logistic", sized(1_000_000), 20)
    theirs = peer("statsmodels", statsmodels_maximum, problem)
    yield Case(
        "mle logistic 1000000x20 large", ours(our_maximum, problem), [theirs], judged="first"
    )

    for name, mixed in inputs.mixed_models(sized).items():
        own = ours(our_latent, mixed, "mle", mixed.names)
        yield Case(f"mle {name}", own, [peer("lme4", r_latent, mixed)], shared=mixed)
    for name, mixture in inputs.mixtures(sized).items():
        own = ours(our_latent, mixture, "em", MIXTURE)
        yield Case(f"em {name}", own, [peer("mclust", r_latent, mixture)], shared=mixture)
