"""The posterior by the No-U-Turn Sampler, preconditioned by the curvature at the mode."""

import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from bayeswork.errors import Finding, ModelError, listed
from bayeswork.graph.compiled import CompiledModel, once_per_model, read
from bayeswork.graph.joint import joint_of
from bayeswork.graph.marginal import MarginalModel, marginal_of, summed_posterior
from bayeswork.graph.noncentred import centred_variables, noncentred
from bayeswork.methods import mixtures, reporting
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames
from bayeswork.methods.posterior import MIN_ESS, draws_of, posterior_fit, require_chain_lengths
from bayeswork.methods.starts import (
    dispersed_states,
    feasible_starts,
    near_the_mass,
    posterior_objective,
    scattered,
    states_at,
)
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.hamiltonian import MAX_TREE_DEPTH, TUNE, nuts_chains, tuned_draws
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.search import Search, affordable_starts, explore, ranked, summits_from
from bayeswork.numerics.summit import Status, Summit
from bayeswork.numerics.sweeps import State
from bayeswork.numerics.threads import one_blas_thread
from bayeswork.numerics.whitening import MAX_DENSE, cheapest
from bayeswork.present.progress import progress
from bayeswork.results import PosteriorFit

# The most labels to recover, over all the draws together.
MAX_LABELS = 50_000_000
# Past this many parameters a search for modes could outlast the sampling, and most often falls
# down a funnel. It then has a few starts and this many iterations.
THOROUGH, BRIEF = 30, 40


def nuts(
    model: pm.Model,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    target_accept: float | None = None,
    sampler: str = "bayeswork",
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> PosteriorFit:
    """Sample the posterior by NUTS. Discrete labels are summed out, and recovered afterwards.

    The chains start dispersed about the mode, in coordinates whitened by the Hessian there.
    `tune` warm-up steps then adapt the step size and correct the whitening: by default 500, or
    fewer once the posterior proves nearly normal. If no `target_accept` is given it is 0.8, or more
    where that diverges in the warm-up. High R-hat, low ESS and divergences are reported in
    `fit.findings`. `sampler="pymc"` runs stock `pm.sample` instead, with its own 1,000 warm-up
    steps, as an independent reference.
    """
    began = time.perf_counter()
    if sampler not in ("bayeswork", "pymc"):
        raise ValueError(f"sampler must be 'bayeswork' or 'pymc'; got {sampler!r}.")
    require_chain_lengths(draws, 0 if tune is None else tune, chains, target_accept)
    reading, rng = read(model, potentials), np.random.default_rng(random_seed)
    run = _Run(draws, tune, chains, target_accept, var_names, initvals, rng, progressbar)
    fit = run.by_pymc(model, reading) if sampler == "pymc" else run.in_best_form(reading)
    return replace(fit, compile_seconds=time.perf_counter() - began - fit.seconds)


@dataclass(frozen=True)
class _Run:
    draws: int
    tune: int | None
    chains: int
    target_accept: float | None
    var_names: VarNames
    initvals: Initvals
    rng: np.random.Generator
    progressbar: bool

    def in_best_form(self, model: CompiledModel) -> PosteriorFit:
        """The model as it is written or, if that goes badly and this goes better, non-centred."""
        fit = self._in_form(model, model)
        # A short run has few effective draws in any form.
        is_long = self.chains * self.draws >= 4 * MIN_ESS
        if not (fit.divergences or (is_long and _has(fit, "low_ess"))):
            return fit
        if not (centred := centred_variables(model)):
            return fit
        other = self._in_form(model, noncentred(model))
        other = replace(other, steps=other.steps | dict.fromkeys(centred, "NUTS, non-centred"))
        best = min(fit, other, key=lambda f: (_has(f, "high_r_hat", "low_ess"), f.divergences))
        return replace(best, seconds=fit.seconds + other.seconds)

    def _in_form(self, model: CompiledModel, form: CompiledModel) -> PosteriorFit:
        """`form` is the model in the coordinates to sample in."""
        summed, count, findings = _summed(form), self.chains * self.draws, []
        steps = dict.fromkeys(summed.space.values, "NUTS") | dict(summed.integrated)
        if (labels := form.space.size - summed.space.size) * count > MAX_LABELS:
            model, form = marginal_of(model, model.space.discrete), summed
            findings.append(_too_many_labels(summed, labels))
        requested = model.quantities(self.var_names)
        total = self.chains * (TUNE if self.tune is None else self.tune) + count
        with progress("NUTS", total, self.progressbar) as advance:
            starts, scale, found = _prepare(summed, self.initvals, self.chains, self.rng)
            chains = nuts_chains(_sampled(summed).log_posterior, starts, self.rng, advance)
            stats = tuned_draws(chains, scale, self.tune, self.draws, self.target_accept)
        points = stats.pop("point").reshape(count, -1)
        if isinstance(summed, MarginalModel) and form is not summed:
            points = summed.with_drawn_labels(points, self.rng)
            steps |= dict.fromkeys(summed.integrated, "summed out, then recovered")
        return posterior_fit(
            model,
            "nuts",
            requested,
            reporting.natural(form.space, points),
            chains=self.chains,
            steps=steps,
            stats=stats,
            is_named=self.var_names is not None,
            findings=findings + found + trajectory_findings(stats),
            seconds=chains.seconds,
        )

    def by_pymc(self, model: pm.Model, reading: CompiledModel) -> PosteriorFit:
        """Stock `pm.sample`, which gives discrete variables a Metropolis step."""
        requested, space = reading.quantities(self.var_names), reading.space
        space.start_from(self.initvals)  # rejects an unknown name
        has_nuts = len(space.discrete) < len(space.values)
        options = {"target_accept": self.target_accept} if has_nuts and self.target_accept else {}
        with warnings.catch_warnings():  # PyMC's forked chains do not call JAX
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
            tree = pm.sample(
                self.draws,
                tune=1000 if self.tune is None else self.tune,
                chains=self.chains,
                model=model,
                nuts_sampler="pymc",
                initvals=self.initvals,
                random_seed=self.rng,
                quiet=True,
                compute_convergence_checks=False,
                **options,
            )
        found = tree["sample_stats"].data_vars
        stats = {
            str(k): each.to_numpy() for k, each in found.items() if has_nuts and each.ndim == 2
        }
        return posterior_fit(
            reading,
            "nuts",
            requested,
            draws_of(reading, tree),
            chains=self.chains,
            steps=dict.fromkeys(space.values, "PyMC's NUTS")
            | dict.fromkeys(space.discrete, "PyMC's Metropolis"),
            stats=stats,
            is_named=self.var_names is not None,
            findings=trajectory_findings(stats) if stats else [],
            seconds=tree["posterior"].attrs["sampling_time"],
        )


def _has(fit: PosteriorFit, *codes: str) -> int:
    return sum(finding.code in codes for finding in fit.findings)


def states_near_modes(
    model: CompiledModel, initvals: Initvals, chains: int, rng: np.random.Generator
) -> list[State]:
    """Starts for Gibbs. From random labels, a mixture can lose a component for good."""
    if any(model.shapes[name] for name in model.space.discrete) and not initvals:
        with suppress(ModelError):  # the labels cannot be summed out
            if isinstance(summed := _summed(model), MarginalModel):
                points = summed.with_drawn_labels(_prepare(summed, None, chains, rng)[0], rng)
                return states_at(model, points)
    return dispersed_states(model, initvals, chains, rng)


def _summed(model: CompiledModel) -> CompiledModel:
    discrete = model.space.discrete
    try:
        return summed_posterior(model)
    except ModelError as error:
        raise ModelError(
            f"NUTS needs gradients, and the discrete {listed(discrete)} cannot be summed out. Use "
            f"bw.gibbs. ({str(error).partition('. ')[0].rstrip('.')}.)",
            discrete,
        ) from error


def _sampled(model: CompiledModel) -> CompiledModel:
    """The form of a model whose posterior density is cheapest."""
    return model if model.integrated or model.is_mixture else joint_of(model)


def _too_many_labels(model: CompiledModel, labels: int) -> Finding:
    message = (
        f"{listed(model.integrated)} was summed out and not recovered: {labels:,} labels in every "
        f"draw would pass the limit of {MAX_LABELS:,}. Ask for fewer draws to have them."
    )
    return Finding("labels_not_recovered", tuple(model.integrated), message)


def _search(
    model: CompiledModel, initvals: Initvals = None
) -> tuple[Objective, Floats, Search | None]:
    """The log posterior, a point at which it is finite, and its modes if they are affordable."""
    own = {name: value for name, value in (initvals or {}).items() if name not in model.integrated}
    objective, start = posterior_objective(_sampled(model)), model.space.start_from(own)
    try:
        candidates = feasible_starts(model, objective, start)
    except ModelError:  # only the whole likelihood can say which rows are at fault
        candidates = feasible_starts(model, posterior_objective(model), start)
    found = _modes(model, objective, candidates) if model.space.size <= MAX_DENSE else None
    return objective, candidates[0], found


_default_search = once_per_model(_search)


@one_blas_thread()
def _prepare(
    model: CompiledModel, initvals: Initvals, chains: int, rng: np.random.Generator
) -> tuple[Floats, Floats, list[Finding]]:
    """The chains' starting points and first preconditioner."""
    size = model.space.size
    objective, start, found = _search(model, initvals) if initvals else _default_search(model)
    if found is None or found.best.status != Status.INTERIOR:
        # A funnel has no mode and a kink no curvature: the warm-up must find the scale alone.
        starts = scattered(objective, start, rng.uniform(-1, 1, (chains, size)))
        starts, scale = near_the_mass(model, objective, starts, rng)
        return starts, scale if found is None else np.diag(scale), []

    # Chains start in every mode that holds much mass, so that R-hat can show if they fail to mix.
    modes = _weighty([found.best, *found.others])
    homes = [modes[chain % len(modes)] for chain in range(chains)]
    offsets = np.array([home.basis @ rng.uniform(-2, 2, size) for home in homes])
    starts = scattered(objective, np.array([home.point for home in homes]), offsets)
    findings = []
    if len(modes) > 1:
        message = (
            f"The posterior has at least {len(modes)} modes that each hold over 1% of its mass. "
            "The chains were started in different ones; unless R-hat is below 1.01 they have not "
            "moved between them, and the draws do not weigh the modes rightly."
        )
        findings.append(Finding("multiple_modes", (), message))
    return starts, cheapest(modes[0].basis), findings


def _modes(model: CompiledModel, objective: Objective, candidates: Floats) -> Search:
    if not model.is_mixture or model.rows.count == 1:  # a changepoint ties every row together
        if (size := model.space.size) <= THOROUGH:
            return ranked(explore(objective, candidates, model.space.bounded))
        starts = candidates[: 1 + affordable_starts(objective, size, 3)]
        return ranked(summits_from(objective, starts, model.space.bounded, BRIEF))
    starts = candidates[:1]
    with suppress(ModelError):  # a Potential of unknown role leaves no likelihood to fit starts to
        starts = np.vstack([starts, mixtures.data_driven_starts(model, None, starts[0])])
    summits = summits_from(objective, starts, model.space.bounded)
    return ranked(mixtures.in_order(model, summits, objective))


def _weighty(modes: list[Summit]) -> list[Summit]:
    """The modes with over 1% of the mass by Laplace's approximation, heaviest first."""
    log_masses = np.array([mode.value + np.linalg.slogdet(mode.basis)[1] for mode in modes])
    shares = np.exp(log_masses - np.logaddexp.reduce(log_masses))
    return [modes[i] for i in np.argsort(-shares) if shares[i] > 0.01]


def trajectory_findings(stats: Mapping[str, NDArray[Any]]) -> list[Finding]:
    """What the divergences and the lengths of the trajectories say."""
    findings = []
    if (diverging := stats["diverging"]).any():
        message = (
            f"{diverging.sum()} of {diverging.size} NUTS transitions diverged, so part of the "
            "posterior may have been missed. Set target_accept near 1, or reparameterise; look "
            "for a hard wall, a funnel or a very heavy tail."
        )
        findings.append(Finding("divergences", (), message))
    if (share := np.mean(stats["tree_depth"] >= MAX_TREE_DEPTH)) > 0.05:
        message = (
            f"{share:.0%} of NUTS trajectories were cut off at {2**MAX_TREE_DEPTH} steps. The "
            "posterior is a long, curved ridge, or it is improper: check for flat priors."
        )
        findings.append(Finding("max_tree_depth", (), message))
    return findings
