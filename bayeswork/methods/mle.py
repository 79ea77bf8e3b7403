"""Maximum likelihood, with standard errors from the observed information."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from bayeswork.errors import Finding
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.quantities import Quantities
from bayeswork.methods import reporting
from bayeswork.methods.around_maximum import AroundMaximum
from bayeswork.methods.maximum import Maximum, maximise_likelihood
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames, require_count
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.summit import Status
from bayeswork.present.tables import element_labels
from bayeswork.results import LikelihoodFit
from bayeswork.source import Source


def mle(
    model: pm.Model,
    *,
    weights: ArrayLike | None = None,
    latent: Sequence[str] | None = None,
    quadrature_nodes: int | None = None,
    draws: int = 4000,
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
) -> LikelihoodFit:
    """Fit a model by maximum likelihood.

    The priors' densities are left out, and their supports are kept as the parameter space. The
    standard errors come from the curvature at the maximum, so they trust the model and a large
    sample; `fit.interval` has alternatives that do not.

    - `weights`: how many times each row occurred. They are counts, not survey weights.
    - `latent`: the variables to integrate out. By default, group effects and discrete labels.
    - `quadrature_nodes`: nodes for each effect in that integral. 1 is Laplace's approximation,
      which is quick, but biased for small groups of binary rows.
    - `draws`, `random_seed`: the size and seed of `fit.tree`, a sample of the normal approximation.
      They affect no estimate.
    - `var_names`: what to report. By default, the parameters and every Deterministic that does not
      have a value for each row.
    - `initvals`: where to start the search, as {name: value}.
    - `potentials`: whether each `pm.Potential` is part of the "likelihood" or of the "prior".

    Raises `EstimationError` if there is no maximum: separation, collinearity, a perfect fit.

    >>> from bayeswork.models import linear
    >>> fit = bw.mle(linear.build())
    >>> fit.summary().loc["beta[speed]"].round(2).to_dict()
    {'estimate': 3.93, 'se': 0.41, 'lower': 3.13, 'upper': 4.73}
    >>> round(fit.aic, 2)
    419.16
    """
    require_count("draws", draws, 1)
    reading, maximum = maximise_likelihood(
        model,
        weights=weights,
        latent=latent,
        quadrature_nodes=quadrature_nodes,
        initvals=initvals,
        potentials=potentials,
    )
    joint = read(model, potentials)
    return likelihood_fit("mle", joint, reading, maximum, var_names, draws, random_seed)


def likelihood_fit(
    method: str,
    joint: CompiledModel,
    model: CompiledModel,
    maximum: Maximum,
    var_names: VarNames,
    draws: int,
    random_seed: Seed,
    path: Floats | None = None,
) -> LikelihoodFit:
    """Describe the maximum of `model`, which is `joint` with its latent variables gone."""
    summit, space = maximum.summit, model.space
    noise = np.random.default_rng(random_seed).standard_normal((draws, space.size))
    is_curved = summit.status != Status.KINK  # a kink has no normal approximation
    sample = reporting.natural(space, summit.point + is_curved * noise @ summit.basis.T)
    free = AroundMaximum(joint, model, maximum, model.quantities(list(space.values)))
    labels = element_labels(free.quantities.dataset(free.estimate))

    weights, findings = maximum.objective.weights, [*model.snapshot.findings, *maximum.findings]
    n = model.rows.n if weights is None else int(model.rows.by_unit(weights[0]).sum())
    if n <= space.size + 1:
        message = f"AICc is undefined: it needs n > k + 1, and here n = {n} and k = {space.size}."
        findings.append(Finding("aicc_undefined", (), message))

    def describe(quantities: Quantities) -> LikelihoodFit:
        around = free if quantities is free.quantities else replace(free, quantities=quantities)
        values = reporting.unwrapped(quantities, quantities.evaluate(sample), around.estimate)
        values = np.where(around.undefined, around.estimate, values)
        at_estimate = reporting.natural(space, summit.point[None])
        return LikelihoodFit(
            method=method,
            estimate=quantities.dataset(around.estimate),
            se=quantities.dataset(around.se),
            tree=reporting.tree_of(model, method, quantities, values[None]),
            findings=findings + around.step_findings(),
            unit=model.rows.unit,
            source=Source(model, at_estimate, describe, weights is not None, at_estimate, sample),
            loglik=float(summit.value),
            k=space.size,
            n=n,
            cov=pd.DataFrame(free.spread @ free.spread.T, index=labels, columns=labels),
            support=quantities.dataset(around.support, "ci_bound"),
            integrated=dict(model.integrated),
            path=path,
            around=around,
        )

    return describe(model.quantities(var_names))
