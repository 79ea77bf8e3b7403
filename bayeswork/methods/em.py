"""Maximum likelihood for a mixture by the EM algorithm, derived from the model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from bayeswork.errors import EstimationError, Finding
from bayeswork.graph.compiled import read
from bayeswork.graph.marginal import marginal_of
from bayeswork.methods import mixtures
from bayeswork.methods.maximum import maximise_likelihood
from bayeswork.methods.mle import likelihood_fit
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames, require_count
from bayeswork.numerics.search import summits_from
from bayeswork.numerics.summit import Status
from bayeswork.results import LikelihoodFit


def em(
    model: pm.Model,
    *,
    weights: ArrayLike | None = None,
    latent: Sequence[str] | None = None,
    draws: int = 4000,
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
) -> LikelihoodFit:
    """Fit a mixture, written with `pm.Mixture` or with discrete labels, by EM.

    The answer is that of `bw.mle`, with `fit.path`, the log-likelihood after each iteration, and
    `fit.responsibilities`. EM runs from `initvals` if they lead to that answer, and otherwise
    from a start fitted to the data. Standard errors come from the observed information.
    """
    require_count("draws", draws, 1)
    joint = read(model, potentials)
    mixtures.mixture_of(marginal_of(joint, latent))  # refuses any other model before it is fitted
    reading, maximum = maximise_likelihood(
        model, weights=weights, latent=latent, initvals=initvals, potentials=potentials
    )
    objective, best = maximum.objective, maximum.summit
    mixture = mixtures.mixture_of(reading, objective)

    # EM is slow to leave a saddle, so try first the starts from which Newton's method arrived.
    starts = maximum.starts
    arrived = [
        abs(s.value - best.value) < 1e-4 for s in summits_from(objective, starts, mixture.bounded)
    ]
    order = np.argsort(~np.array(arrived), kind="stable")
    order = order[order != 0] if reading.is_mixture else order
    findings = list(maximum.findings)
    for start in [*starts[: bool(initvals)], *starts[order[:5]]]:
        end, path = mixture.iterate(start)
        # EM only ever approaches its limit. Newton's method verifies where that is.
        [limit] = summits_from(objective, end[None], mixture.bounded)
        if (
            limit.status <= Status.EDGE
            and abs(limit.value - best.value) < 1e-4
            and best.value - path[-1] < 0.1
        ):
            break
        if initvals and len(findings) == len(maximum.findings):
            message = (
                f"From initvals, EM stopped at a log-likelihood of {path[-1]:.4f}, which is not "
                "the best true maximum. The path shown is from a start fitted to the data."
            )
            findings.append(Finding("em_restarted", (), message))
    else:
        raise EstimationError("EM did not reach the maximum from any start. Use bw.mle.")
    maximum = replace(maximum, findings=findings)
    return likelihood_fit(
        "em", joint, reading, maximum, var_names, draws, random_seed, np.array(path)
    )
