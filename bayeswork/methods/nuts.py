"""The posterior by the No-U-Turn Sampler, preconditioned by the curvature at the mode."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from bayeswork.errors import Finding, ModelError, listed
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.marginal import marginal_of
from bayeswork.methods import mixtures, reporting
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames
from bayeswork.methods.posterior import posterior_fit, require_chain_lengths
from bayeswork.methods.starts import feasible_starts, posterior_objective, scattered
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.hamiltonian import MAX_TREE_DEPTH, sample_chains
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.search import Search, explore, ranked, summits_from
from bayeswork.numerics.summit import Status, Summit
from bayeswork.present.progress import progress
from bayeswork.results import PosteriorFit

# Past this many parameters, a dense preconditioner costs more than it saves.
MAX_DENSE = 300


def nuts(
    model: pm.Model,
    *,
    draws: int = 1000,
    tune: int = 500,
    chains: int = 4,
    target_accept: float = 0.8,
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> PosteriorFit:
    """Sample the posterior by NUTS. Discrete labels are summed out first.

    The chains start dispersed about the mode, in coordinates whitened by the Hessian there.
    `tune` warm-up steps then adapt the step size and correct the whitening. High R-hat, low ESS
    and divergences are reported in `fit.findings`.
    """
    require_chain_lengths(draws, tune, chains)
    if not 0 < target_accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1; got {target_accept}.")
    joint = read(model, potentials)
    if single := [name for name in joint.space.discrete if not joint.shapes[name]]:
        raise ModelError(
            f"NUTS needs gradients, and {listed(single)} is discrete. Use bw.gibbs.", single
        )
    reading = marginal_of(joint, joint.space.discrete)
    requested, space = reading.quantities(var_names), reading.space

    rng = np.random.default_rng(random_seed)
    with progress("NUTS", chains * (tune + draws), progressbar) as advance:
        starts, scale, findings = _prepare(reading, initvals, chains, rng)
        stats = sample_chains(
            reading.log_posterior,
            starts,
            scale,
            tune=tune,
            draws=draws,
            target_accept=target_accept,
            rng=rng,
            advance=advance,
        )
    sample = reporting.natural(space, stats.pop("point").reshape(-1, space.size))
    return posterior_fit(
        reading,
        "nuts",
        requested,
        sample,
        chains=chains,
        steps=dict.fromkeys(space.values, "NUTS") | dict(reading.integrated),
        stats=stats,
        findings=findings + _trajectory_findings(stats),
    )


def _prepare(
    model: CompiledModel, initvals: Initvals, chains: int, rng: np.random.Generator
) -> tuple[Floats, Floats, list[Finding]]:
    """The chains' starting points and first preconditioner."""
    size = model.space.size
    objective = posterior_objective(model)
    candidates = feasible_starts(model, objective, model.space.start_from(initvals))
    found = _modes(model, objective, candidates) if size <= MAX_DENSE else None
    if found is None or found.best.status != Status.INTERIOR:
        # A funnel has no mode and a kink no curvature: the warm-up must find the scale alone.
        starts = scattered(objective, candidates[0], rng.uniform(-1, 1, (chains, size)))
        return starts, np.ones(size) if found is None else np.eye(size), []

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
    return starts, modes[0].basis, findings


def _modes(model: CompiledModel, objective: Objective, candidates: Floats) -> Search:
    if not model.is_mixture:
        return ranked(explore(objective, candidates, model.space.bounded))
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


def _trajectory_findings(stats: Mapping[str, NDArray[Any]]) -> list[Finding]:
    findings = []
    if (diverging := stats["diverging"]).any():
        message = (
            f"{diverging.sum()} of {diverging.size} NUTS transitions diverged, so part of the "
            "posterior may have been missed. Raise target_accept, or reparameterise: a "
            "non-centred form usually mends a hierarchy."
        )
        findings.append(Finding("divergences", (), message))
    if (share := np.mean(stats["tree_depth"] >= MAX_TREE_DEPTH)) > 0.05:
        message = (
            f"{share:.0%} of NUTS trajectories were cut off at {2**MAX_TREE_DEPTH} steps. The "
            "posterior is a long, curved ridge, or it is improper: check for flat priors."
        )
        findings.append(Finding("max_tree_depth", (), message))
    return findings
