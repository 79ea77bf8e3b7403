"""Draws from a model's prior, and its density."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.transforms import Ordered, SumTo1

from bayeswork.errors import ModelError, listed
from bayeswork.graph.compiled import CompiledModel, flat
from bayeswork.graph.interpret import evaluate
from bayeswork.graph.simulator import Simulator
from bayeswork.graph.snapshot import family_of
from bayeswork.graph.to_jax import to_jax
from bayeswork.numerics.batching import map_draws, take
from bayeswork.numerics.draws import count_of
from bayeswork.numerics.partial import Partial

MAX_ROUNDS = 200


def prior_draws(model: CompiledModel, count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Every free variable, `count` times."""
    snapshot, space = model.snapshot, model.space
    random = {name: snapshot.free[name] for name in space.values}
    if improper := [name for name, rv in random.items() if "Flat" in family_of(rv)]:
        raise ModelError(
            f"{listed(improper)} has a flat prior, from which nothing can be drawn, so there is no "
            "prior predictive distribution.",
            improper,
        )
    if opaque := [name for name in snapshot.potentials if model.roles.get(name) != "likelihood"]:
        raise ModelError(
            f"The prior includes the Potential {listed(opaque)}, so cannot be drawn from.", opaque
        )
    simulator = Simulator(random, {name: model.shapes[name] for name in random})
    arguments = [each[None] for each in evaluate(simulator.arguments)]

    # A transform such as `ordered` restricts the prior, and PyMC's draws take no notice of it.
    kept: list[dict[str, Any]] = []
    for _ in range(MAX_ROUNDS):
        drawn = simulator.draw(rng, arguments, count)
        allowed = ~np.isnan(map_draws(space.unconstrain, drawn, space.size)).any(axis=1)
        kept.append(take(drawn, allowed))
        if sum(map(count_of, kept)) >= count:
            return {name: np.concatenate([each[name] for each in kept])[:count] for name in drawn}
    raise ModelError("Almost no draw from the priors obeys their transforms' constraints.")


def known_latent(model: CompiledModel) -> list[str]:
    """The latent variables not yet integrated out. A Potential of unknown role hides them all."""
    try:
        return model.latent
    except ModelError:
        return []


def reshaped_priors(model: pm.Model) -> list[str]:
    """The Potentials, and the variables whose transform cuts down their distribution's support."""

    def cuts(transform: Any) -> bool:
        parts = getattr(transform, "transform_list", [transform])
        return any(isinstance(each, Ordered | SumTo1) for each in parts)

    cut = [rv for rv in model.free_RVs if cuts(model.rvs_to_transforms[rv])]
    return [each.name for each in [*model.potentials, *cut]]


def log_prior(model: CompiledModel, names: list[str]) -> Partial:
    """{name: natural value} -> the log density of these variables' priors, and any Potential."""
    snapshot = model.snapshot
    graphs = {name: snapshot.densities[name] for name in names}
    graphs |= {n: g for n, g in snapshot.potentials.items() if model.roles.get(n) == "prior"}
    return to_jax([model.space.values], flat(model.with_responses(graphs).values()).sum())
