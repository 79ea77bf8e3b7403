"""BayesBag: the posteriors of many resamples, pooled (Huggins and Miller 2019)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from bayeswork.errors import Finding, ModelError
from bayeswork.graph.compiled import read
from bayeswork.graph.marginal import marginal_of
from bayeswork.graph.quantities import Quantities
from bayeswork.methods import reporting
from bayeswork.methods.mixtures import draws_in_order
from bayeswork.methods.nuts import nuts
from bayeswork.methods.options import Initvals, Potentials, VarNames
from bayeswork.methods.resampling import Scheme
from bayeswork.methods.reweighted import weighted_posterior
from bayeswork.methods.units import units_of
from bayeswork.numerics.batching import Floats, map_draws
from bayeswork.numerics.executors import Executor, run_jobs
from bayeswork.numerics.intervals import quantile_limits
from bayeswork.numerics.units import Units
from bayeswork.present.progress import progress
from bayeswork.results import Fit
from bayeswork.source import Source

# Each resample's chain starts in the ordinary posterior, with its scale, so a short one serves.
TUNE, DRAWS = 100, 50


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BaggedPosterior(Fit):
    """The mean and SD of the pooled draws. The tree has one chain for each resample."""

    INTERVALS = ("eti",)

    def headline(self) -> str:
        return (
            f"BayesBag (unit: {self.unit}): the posteriors of "
            f"{self.tree['posterior'].sizes['chain']} resamples, pooled; "
            "mean, SD and equal-tailed intervals"
        )

    def _limits(self, name: str, prob: float, method: str) -> NDArray[np.float64]:
        return quantile_limits(self._draws(name), prob)


def bagged_posterior(
    model: pm.Model,
    scheme: Scheme,
    resamples: int,
    var_names: VarNames,
    seed: int,
    executor: Executor | None,
    progressbar: bool,
    *,
    initvals: Initvals = None,
    potentials: Potentials = None,
) -> BaggedPosterior:
    """Latent variables are integrated out, so that a group drawn twice counts as two groups."""
    if scheme.kind not in (None, "cases", "bayesian"):
        raise ModelError("BayesBag reweights the data, so kind must be 'cases' or 'bayesian'.")
    reading = marginal_of(read(model, potentials))
    requested = reading.quantities(var_names)
    units, unit = units_of([reading], scheme.strata, scheme.groups, scheme.block)
    pilot = nuts(
        model, initvals=initvals, potentials=potentials, random_seed=seed, progressbar=progressbar
    )
    own = {name: pilot.source.draws[name] for name in reading.space.values}
    starts = map_draws(reading.space.unconstrain, own, reading.space.size)

    prepare = partial(_sampler, model, potentials, units, scheme.kind == "bayesian", starts, seed)
    chains, divergences = [], 0
    with progress("BayesBag", resamples, progressbar) as advance:
        for points, diverging in run_jobs(prepare, range(resamples), executor):
            chains.append(points)
            divergences += diverging
            advance(1)
    draws = draws_in_order(reading, reporting.natural(reading.space, np.vstack(chains)))
    findings = list(pilot.findings)
    if divergences:
        message = f"{divergences} of {resamples * DRAWS} transitions in the resamples diverged."
        findings.append(Finding("divergences", (), message))

    def describe(quantities: Quantities) -> BaggedPosterior:
        values = reporting.unwrapped(quantities, quantities.evaluate(draws))
        by_chain = values.reshape(resamples, DRAWS, -1)
        return BaggedPosterior(
            method="bayesbag",
            estimate=quantities.dataset(values.mean(axis=0)),
            se=quantities.dataset(values.std(axis=0, ddof=1)),
            tree=reporting.tree_of(reading, "bayesbag", quantities, by_chain),
            findings=findings,
            unit=unit,
            source=Source(reading, draws, describe),
        )

    return describe(requested)


def _sampler(
    model: pm.Model, potentials: Potentials, units: Units, smooth: bool, near: Floats, seed: int
) -> Callable[[int], tuple[Floats, int]]:
    reading = marginal_of(read(model, potentials))
    _ = reading.log_posterior  # built here, since PyTensor cannot work in several threads

    def sample(number: int) -> tuple[Floats, int]:
        rng = np.random.default_rng([seed, number])
        [weights] = units.weights((units.dirichlet if smooth else units.draw)(rng, 1))
        chain = weighted_posterior(reading, weights, near, rng, tune=TUNE, draws=DRAWS)
        return chain["point"][0], int(chain["diverging"].sum())

    return sample
