"""The posterior by Gibbs sampling, from full conditionals that are checked before use."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm

from bayeswork.errors import ConditionalError, listed
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.conditional import Conditional
from bayeswork.methods import reporting
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames
from bayeswork.methods.posterior import posterior_fit, require_chain_lengths
from bayeswork.methods.starts import feasible_starts, posterior_objective, scattered
from bayeswork.methods.verification import verify
from bayeswork.numerics.batching import take
from bayeswork.numerics.sweeps import State, run_sweeps
from bayeswork.present.progress import progress
from bayeswork.results import PosteriorFit

type Conditionals = Mapping[str, Callable[..., Any]] | None


def gibbs(
    model: pm.Model,
    conditionals: Conditionals = None,
    *,
    draws: int = 1000,
    tune: int = 500,
    chains: int = 4,
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> PosteriorFit:
    """Sample the posterior by redrawing each variable from its full conditional, in turn.

    `conditionals` maps each free variable to a function that returns a PyMC `.dist(...)`. Its
    arguments name the model's other variables or its data. Each is verified against the model's
    joint density first, and a wrong one raises `ConditionalError`. The first `tune` sweeps are
    thrown away.
    """
    require_chain_lengths(draws, tune, chains)
    reading = read(model, potentials)
    requested, conditionals = reading.quantities(var_names), conditionals or {}
    _require_one_each(reading, conditionals)
    rng = np.random.default_rng(random_seed)

    with progress("Gibbs", chains * (tune + draws), progressbar) as advance:
        steps = [Conditional(model, reading, name, each) for name, each in conditionals.items()]
        # The check has its own starts and stream, so its verdict does not depend on the seed.
        _verify_all(reading, steps, _starts(reading, initvals, 4, np.random.default_rng(0)))
        sweeps = run_sweeps(
            steps, _starts(reading, initvals, chains, rng), tune + draws, rng, advance
        )

    sample = {name: each[:, tune:].reshape(-1, *each.shape[2:]) for name, each in sweeps.items()}
    _require_defined(sample)
    described = {step.name: f"hand-written {step.family}" for step in steps}
    return posterior_fit(reading, "gibbs", requested, sample, chains=chains, steps=described)


def _require_one_each(model: CompiledModel, conditionals: Mapping[str, Any]) -> None:
    free = model.space.values
    if unknown := [name for name in conditionals if name not in free]:
        raise ConditionalError(
            f"There is a conditional for {listed(unknown)}, but the model's free variables are "
            f"{listed(free)}.",
            map(str, unknown),
        )
    if missing := [name for name in free if name not in conditionals]:
        raise ConditionalError(
            f"Gibbs sampling needs a hand-written conditional for {listed(missing)}. "
            "Pass conditionals={name: function}, or use NUTS.",
            missing,
        )


def _starts(
    model: CompiledModel, initvals: Initvals, chains: int, rng: np.random.Generator
) -> State:
    objective = posterior_objective(model)
    start = feasible_starts(model, objective, model.space.start_from(initvals))[0]
    points = scattered(objective, start, rng.uniform(-1, 1, (chains, len(start))))
    return reporting.natural(model.space, points)


def _verify_all(model: CompiledModel, steps: list[Conditional], starts: State) -> None:
    """Check at the starts, which may be far out, and again where the posterior has its mass."""
    for step in steps:
        verify(model, step, starts)
    sweeps = run_sweeps(steps, starts, 50, np.random.default_rng(0), lambda done: None)
    _require_defined(typical := take(sweeps, np.s_[:, -1]))
    for step in steps:
        verify(model, step, typical)


def _require_defined(sample: State) -> None:
    def is_undefined(values: Any) -> bool:
        invalid = (
            ~np.isfinite(values)
            if values.dtype.kind == "f"
            else values == np.iinfo(values.dtype).min
        )
        return bool(invalid.any())

    if broken := [name for name, values in sample.items() if is_undefined(values)]:
        raise ConditionalError(
            f"The sweep gave undefined values of {listed(broken)}. Either the posterior is "
            "improper, or a conditional's parameters overflow or lose their digits there.",
            broken,
        )
