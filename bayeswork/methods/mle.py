"""Maximum likelihood, with standard errors from the observed information."""

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.errors import Finding, listed
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.quantities import Quantities
from bayeswork.methods import reporting
from bayeswork.methods.maximum import Maximum, find_maximum
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames, require_count
from bayeswork.numerics.newton import TOLERANCE
from bayeswork.present.tables import element_labels
from bayeswork.results import LikelihoodFit, Source

# A maximum this far below the best, in log-likelihood, is 20,000 times less likely: not a rival.
RIVAL_MARGIN = 10


def mle(
    model: pm.Model,
    *,
    draws: int = 4000,
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
) -> LikelihoodFit:
    """Fit a model by maximum likelihood.

    The priors' densities are left out, and their supports are kept as the parameter space.
    `draws` and `random_seed` affect only `fit.tree`, a sample of the normal approximation.

    Raises `EstimationError` if there is no maximum (separation, collinearity, a perfect fit),
    and `ModelError` if the model has latent variables.
    """
    require_count("draws", draws, 1)
    reading = read(model, potentials)
    requested = reading.quantities(var_names)
    maximum = find_maximum(reading, initvals)
    summit, space = maximum.summit, reading.space
    noise = np.random.default_rng(random_seed).standard_normal((draws, space.size))
    sample = reporting.natural(space, summit.point + noise @ summit.basis.T)
    cov, findings = _covariance(reading, maximum), maximum_findings(reading, maximum)
    if reading.rows.n <= space.size + 1:
        findings.append(
            Finding(
                "aicc_undefined",
                (),
                f"AICc is undefined: it needs n > k + 1, and here n = {reading.rows.n} and "
                f"k = {space.size}.",
            )
        )

    def describe(quantities: Quantities) -> LikelihoodFit:
        estimate, on_edge, support = reporting.estimates(quantities, summit)
        se = np.linalg.norm(reporting.spread_along(quantities, summit), axis=1)
        values = np.where(on_edge, estimate, reporting.values_of(quantities, sample))
        return LikelihoodFit(
            method="mle",
            estimate=quantities.dataset(estimate),
            se=quantities.dataset(np.where(on_edge, np.nan, se)),
            tree=reporting.tree_of(reading, "mle", quantities, values[None]),
            findings=findings,
            unit=reading.rows.unit,
            source=Source(reading, reporting.natural(space, summit.point[None]), describe),
            loglik=float(summit.value),
            k=space.size,
            n=reading.rows.n,
            cov=cov,
            support=quantities.dataset(support, "ci_bound"),
        )

    return describe(requested)


def _covariance(model: CompiledModel, maximum: Maximum) -> pd.DataFrame:
    free = model.quantities(list(model.space.values))
    estimate, on_edge, _ = reporting.estimates(free, maximum.summit)
    spread = np.where(on_edge[:, None], np.nan, reporting.spread_along(free, maximum.summit))
    labels = element_labels(free.dataset(estimate))
    return pd.DataFrame(spread @ spread.T, index=labels, columns=labels)


def maximum_findings(model: CompiledModel, maximum: Maximum) -> list[Finding]:
    """What is irregular about a maximum: an edge, a rival, or too few digits to locate it."""
    summit, findings = maximum.summit, []
    free = model.quantities(list(model.space.values))
    estimate, on_edge, _ = reporting.estimates(free, summit)

    if summit.heading.any():
        # An edge such as two equal cutpoints is not the end of any one element's range.
        owners = model.space.owners[summit.culprits]
        chosen = on_edge if on_edge.any() else np.isin(free.owners, owners)
        labels, variables = reporting.named(free, chosen)
        places = listed(map("{} = {:g}".format, labels, estimate[chosen]))
        findings.append(
            Finding(
                "boundary",
                variables,
                f"The likelihood is highest at {places}, on the edge of what the prior allows. "
                "An estimate on an edge has no standard error, and the others hold it fixed. "
                "Widen the prior's bound if it is not real, or read the posterior.",
            )
        )
    elif summit.precision > TOLERANCE:
        findings.append(
            Finding(
                "limited_precision",
                (),
                f"Rounding locates the maximum only to {summit.precision:.0e} of a standard "
                "error, because some data are huge beside their spread. Centre them for more.",
            )
        )

    for rival in maximum.others[:3]:
        if (deficit := summit.value - rival.value) < RIVAL_MARGIN:
            there = reporting.values_at(free, rival.point[None])[0]
            differs = ~np.isclose(there, estimate, rtol=1e-4, atol=0)
            labels, variables = reporting.named(free, differs)
            verdict = (
                "It is just as high, so the data cannot choose between the two."
                if deficit < 1e-6
                else f"Its log-likelihood is {rival.value:.4f}, against {summit.value:.4f}."
            )
            findings.append(
                Finding(
                    "multiple_maxima",
                    variables,
                    "The likelihood has another maximum, at "
                    f"{listed(map('{} = {:.5g}'.format, labels, there[differs]))}. {verdict} "
                    "Standard errors describe only the neighbourhood of the one reported.",
                )
            )
    return findings
