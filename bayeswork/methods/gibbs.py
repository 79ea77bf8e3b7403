"""The posterior by Gibbs sampling, from full conditionals that are checked before use."""

import time
from collections.abc import Callable, Container, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm

from bayeswork.errors import ConditionalError, Finding, ModelError, listed
from bayeswork.graph.compiled import CompiledModel, as_pymc, read
from bayeswork.graph.conditional import Conditional, block_of
from bayeswork.graph.joint import joint_of
from bayeswork.methods.derivation import derive, give_up, true_conditional
from bayeswork.methods.nuts import MAX_LABELS, nuts, states_near_modes, trajectory_findings
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames
from bayeswork.methods.posterior import posterior_fit, require_chain_lengths
from bayeswork.methods.starts import (
    dispersed_states,
    states_near_the_mass,
)
from bayeswork.methods.verification import faults_at, refuse, verify
from bayeswork.numerics.batching import take
from bayeswork.numerics.hamiltonian import TUNE, tuned_draws
from bayeswork.numerics.sweeps import State, Step, settled_draws, sweep_chains
from bayeswork.numerics.whitening import MAX_DENSE
from bayeswork.present.progress import progress
from bayeswork.results import PosteriorFit

type Conditionals = Mapping[Any, Callable[..., Any]] | None

NOTHING_CONJUGATE = Finding(
    "nothing_conjugate",
    (),
    "No variable has a conjugate conditional, and none was written by hand, so Gibbs sampling "
    "would be NUTS over again.",
)


def gibbs(
    model: pm.Model,
    conditionals: Conditionals = None,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    target_accept: float | None = None,
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> PosteriorFit:
    """Sample the posterior by redrawing each variable from its full conditional, in turn.

    `conditionals` maps a variable's name, or a tuple of names, to a function whose arguments name
    the model's other variables or its data. It returns a PyMC `.dist(...)`, or takes `rng` as well
    and returns the draw. Each is checked against the model's joint density first, and a wrong one
    raises `ConditionalError`. The other variables get a derived conditional where they are
    conjugate, and NUTS where they are not; `fit.steps` says which. `tune` sweeps are discarded: by
    default 500, or 100 if successive draws prove all but independent.
    """
    began = time.perf_counter()
    require_chain_lengths(draws, 0 if tune is None else tune, chains, target_accept)
    reading = read(model, potentials)
    requested, joint = reading.quantities(var_names), joint_of(reading)
    rng = np.random.default_rng(random_seed)
    if (
        labels := len(reading.space.coordinates(reading.space.discrete))
    ) * chains * draws > MAX_LABELS:
        raise ModelError(
            f"Gibbs keeps every draw of the {labels:,} labels, and the limit is {MAX_LABELS:,} in "
            "all. Ask for fewer draws, or use NUTS, which sums them out.",
            reading.space.discrete,
        )
    options: dict[str, Any] = {
        "draws": draws,
        "tune": tune,
        "chains": chains,
        "target_accept": target_accept,
        "var_names": var_names,
        "initvals": initvals,
        "potentials": potentials,
        "progressbar": progressbar,
    }
    same_stream = deepcopy(rng)
    if not (steps := steps_of(model, reading, conditionals, initvals)):
        fit = nuts(model, **options, random_seed=rng)
        return replace(fit, findings=[NOTHING_CONJUGATE, *fit.findings])

    described = {name: _described(step, name) for step in steps for name in step.names}
    rest = _others(reading, described)
    starts = states_near_modes(reading, initvals, chains, rng)
    if rest:
        # NUTS cannot leap to the posterior from afar, as a conjugate step can.
        starts, scale = states_near_the_mass(reading, starts, rng)
        scale = scale[reading.space.coordinates(rest)]
        scale = np.diag(scale) if len(scale) <= MAX_DENSE else scale
    full_tune = TUNE if tune is None else tune
    with progress("Gibbs", chains * (full_tune + draws), progressbar) as advance:
        sweeps = sweep_chains(steps, joint.rest(rest) if rest else None, starts, rng, advance)
        if rest:
            stats = tuned_draws(sweeps, scale, full_tune, draws, target_accept)
            del stats["point"], stats["energy"]  # the other steps change the energy too
        else:
            stats = settled_draws(sweeps, tune, draws)
    sample = {name: np.concatenate(each) for name, each in stats.pop("values").items()}
    _require_defined(sample)
    # A term that was lost in rounding at the starts may matter where the chains have got to.
    ends = [take(sample, np.s_[row, ...]) for row in (draws - 1, -1)]
    if faults := faults_at(reading, steps, ends):
        if give_up(reading, *faults[0][:2]):
            return gibbs(model, conditionals, **options, random_seed=same_stream)
        refuse(reading, faults, partial(true_conditional, reading))
    return posterior_fit(
        reading,
        "gibbs",
        requested,
        sample,
        chains=chains,
        steps=described | dict.fromkeys(rest, "NUTS"),
        stats=stats,
        is_named=var_names is not None,
        findings=trajectory_findings(stats) if rest else [],
        blocks=[list(step.names) for step in steps] + [rest] * bool(rest),
        seconds=sweeps.seconds,
        compile_seconds=time.perf_counter() - began - sweeps.seconds,
    )


def steps_of(
    model: pm.Model, reading: CompiledModel, conditionals: Conditionals, initvals: Initvals
) -> list[Step]:
    """The hand-written steps in their order, then the derived ones. All have been checked."""
    if not isinstance(conditionals or {}, Mapping):
        raise TypeError("conditionals must be a dict from variables' names to functions.")
    blocks = [(block_of(reading, key), each) for key, each in (conditionals or {}).items()]
    written = [name for names, _ in blocks for name in names]
    if twice := [name for name in dict.fromkeys(written) if written.count(name) > 1]:
        raise ConditionalError(f"There is more than one conditional for {listed(twice)}.", twice)

    # The checks have their own starts and stream, so their verdict does not depend on the seed.
    starts = cache(lambda: dispersed_states(reading, initvals, 2, np.random.default_rng(0)))
    steps = [Conditional(as_pymc(model), reading, *block).step() for block in blocks]
    derived = derive(reading, _others(reading, written), starts)
    if steps:
        verify(reading, steps, starts(), partial(true_conditional, reading))
    return steps + derived


def has_conjugate(model: pm.Model, initvals: Initvals, potentials: Potentials) -> bool:
    """Whether `gibbs(model)` would be anything but NUTS."""
    return bool(steps_of(model, read(model, potentials), None, initvals))


def _others(reading: CompiledModel, names: Container[str]) -> list[str]:
    """The variables still to update. One with no elements needs no step."""
    return [n for n in reading.space.values if n not in names and all(reading.shapes[n])]


def _described(step: Step, name: str) -> str:
    others: Sequence[str] = [each for each in step.names if each != name]
    return step.description + (f", jointly with {listed(others)}" if others else "")


def _require_defined(sample: State) -> None:
    if broken := [name for name, values in sample.items() if not np.isfinite(values).all()]:
        raise ConditionalError(
            f"The sweep gave undefined values of {listed(broken)}. Either the posterior is "
            "improper, or a conditional's parameters overflow or lose their digits there.",
            broken,
        )
