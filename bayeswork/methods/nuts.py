"""The posterior by the No-U-Turn Sampler, preconditioned by the curvature at the mode."""

import time
import warnings
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from bayeswork.errors import Finding, ModelError, listed
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.joint import joint_of
from bayeswork.graph.marginal import MarginalModel, marginal_of
from bayeswork.methods import mixtures, reporting
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames
from bayeswork.methods.posterior import draws_of, posterior_fit, require_chain_lengths
from bayeswork.methods.starts import (
    dispersed_states,
    feasible_starts,
    posterior_objective,
    scattered,
)
from bayeswork.numerics.batching import Floats, take
from bayeswork.numerics.hamiltonian import MAX_DENSE, MAX_TREE_DEPTH, nuts_chains, tuned_draws
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.search import Search, explore, ranked, summits_from
from bayeswork.numerics.summit import Status, Summit
from bayeswork.numerics.sweeps import State
from bayeswork.present.progress import progress
from bayeswork.results import PosteriorFit

# The most labels to recover, over all the draws together.
MAX_LABELS = 50_000_000


def nuts(
    model: pm.Model,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    target_accept: float = 0.8,
    sampler: str = "bayeswork",
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> PosteriorFit:
    """Sample the posterior by NUTS. Discrete labels are summed out, and recovered afterwards.

    The chains start dispersed about the mode, in coordinates whitened by the Hessian there.
    `tune` warm-up steps (500) then adapt the step size and correct the whitening. High R-hat, low
    ESS and divergences are reported in `fit.findings`. `sampler="pymc"` runs stock `pm.sample`
    instead, with its own 1,000 warm-up steps, as an independent reference.
    """
    began = time.perf_counter()
    if sampler not in ("bayeswork", "pymc"):
        raise ValueError(f"sampler must be 'bayeswork' or 'pymc'; got {sampler!r}.")
    tune = {"bayeswork": 500, "pymc": 1000}[sampler] if tune is None else tune
    require_chain_lengths(draws, tune, chains, target_accept)
    reading, rng = read(model, potentials), np.random.default_rng(random_seed)
    findings: list[Finding] = []

    if sampler == "pymc":
        requested = reading.quantities(var_names)
        reading.space.start_from(initvals)  # rejects an unknown name
        options: dict[str, Any] = {"draws": draws, "tune": tune, "chains": chains}
        if len(reading.space.discrete) < len(reading.space.values):
            options["target_accept"] = target_accept
        sample, stats, seconds = _by_pymc(
            model, reading, initvals=initvals, random_seed=rng, **options
        )
        steps = {
            name: "PyMC's " + ("Metropolis" if name in reading.space.discrete else "NUTS")
            for name in reading.space.values
        }
    else:
        summed = _summed(reading)
        steps = dict.fromkeys(summed.space.values, "NUTS") | dict(summed.integrated)
        labels = reading.space.size - summed.space.size
        if labels * chains * draws > MAX_LABELS:
            reading, findings = summed, [_too_many_labels(summed, labels)]
        requested = reading.quantities(var_names)
        with progress("NUTS", chains * (tune + draws), progressbar) as advance:
            starts, scale, found = _prepare(summed, initvals, chains, rng)
            running = nuts_chains(_sampled(summed).log_posterior, starts, rng, advance)
            stats = tuned_draws(running, scale, tune, draws, target_accept)
        points, seconds = stats.pop("point").reshape(chains * draws, -1), running.seconds
        if isinstance(summed, MarginalModel) and reading is not summed:
            points = summed.with_drawn_labels(points, rng)
            steps |= dict.fromkeys(summed.integrated, "summed out, then recovered")
        sample, findings = reporting.natural(reading.space, points), findings + found

    return posterior_fit(
        reading,
        "nuts",
        requested,
        sample,
        chains=chains,
        steps=steps,
        stats=stats,
        findings=findings + (trajectory_findings(stats) if stats else []),
        seconds=seconds,
        compile_seconds=time.perf_counter() - began - seconds,
    )


def _by_pymc(
    model: pm.Model, reading: CompiledModel, **options: Any
) -> tuple[State, dict[str, Any], float]:
    """The draws of stock `pm.sample`, its NUTS statistics if it used NUTS, and its time."""
    with warnings.catch_warnings():  # PyMC's forked chains do not call JAX
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
        tree = pm.sample(
            model=model,
            nuts_sampler="pymc",
            quiet=True,
            compute_convergence_checks=False,
            **options,
        )
    found = tree["sample_stats"].data_vars
    stats = {str(name): each.to_numpy() for name, each in found.items() if each.ndim == 2}
    seconds = tree["posterior"].attrs["sampling_time"]
    return draws_of(reading, tree), stats if "tree_depth" in stats else {}, seconds


def states_near_modes(
    model: CompiledModel, initvals: Initvals, chains: int, rng: np.random.Generator
) -> list[State]:
    """Starts for Gibbs. From random labels, a mixture can lose a component for good."""
    if any(model.shapes[name] for name in model.space.discrete) and not initvals:
        with suppress(ModelError):  # the labels cannot be summed out
            if isinstance(summed := _summed(model), MarginalModel):
                points = summed.with_drawn_labels(_prepare(summed, None, chains, rng)[0], rng)
                states = reporting.natural(model.space, points)
                return [take(states, np.s_[chain, ...]) for chain in range(chains)]
    return dispersed_states(model, initvals, chains, rng)


def _summed(model: CompiledModel) -> CompiledModel:
    discrete = model.space.discrete
    try:
        return marginal_of(model, discrete)
    except ModelError as error:
        raise ModelError(
            f"NUTS needs gradients, and the discrete {listed(discrete)} cannot be summed out. Use "
            f"bw.gibbs. ({error})",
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


_searches: weakref.WeakKeyDictionary[CompiledModel, tuple[Objective, Floats, Search | None]]
_searches = weakref.WeakKeyDictionary()


def _search(model: CompiledModel, initvals: Initvals) -> tuple[Objective, Floats, Search | None]:
    """The log posterior, a point at which it is finite, and its modes if they are affordable."""
    if not initvals and model in _searches:
        return _searches[model]
    own = {name: value for name, value in (initvals or {}).items() if name not in model.integrated}
    objective, start = posterior_objective(_sampled(model)), model.space.start_from(own)
    try:
        candidates = feasible_starts(model, objective, start)
    except ModelError:  # only the whole likelihood can say which rows are at fault
        candidates = feasible_starts(model, posterior_objective(model), start)
    found = _modes(model, objective, candidates) if model.space.size <= MAX_DENSE else None
    if not initvals:
        _searches[model] = objective, candidates[0], found
    return objective, candidates[0], found


def _prepare(
    model: CompiledModel, initvals: Initvals, chains: int, rng: np.random.Generator
) -> tuple[Floats, Floats, list[Finding]]:
    """The chains' starting points and first preconditioner."""
    size = model.space.size
    objective, start, found = _search(model, initvals)
    if found is None or found.best.status != Status.INTERIOR:
        # A funnel has no mode and a kink no curvature: the warm-up must find the scale alone.
        starts = scattered(objective, start, rng.uniform(-1, 1, (chains, size)))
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
    if not model.is_mixture or model.rows.count == 1:  # a changepoint ties every row together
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


def trajectory_findings(stats: Mapping[str, NDArray[Any]]) -> list[Finding]:
    """What the divergences and the lengths of the trajectories say."""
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
