"""New responses from a fit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.marginal import MarginalModel
from bayeswork.graph.prior import known_latent
from bayeswork.graph.quantities import Draws
from bayeswork.numerics.batching import map_draws
from bayeswork.numerics.draws import count_of


def simulate(
    model: CompiledModel, draws: Draws, rng: np.random.Generator
) -> dict[str, NDArray[Any]]:
    """One data set for each of the parameter draws, at the model's own covariates."""
    own = {name: draws[name] for name in model.space.values}
    cost = sum(y.size for y in model.responses.values())
    arguments = map_draws(model.simulator_arguments, own, cost)
    return model.simulator.draw(rng, arguments, count_of(own))


def group_effects(model: CompiledModel) -> list[str]:
    """The continuous latent variables, whether or not they have been integrated out."""
    latent = list(model.integrated) or known_latent(model)
    return [name for name in latent if model.snapshot.values[name].dtype == "float64"]


def for_groups(
    model: CompiledModel, draws: Draws, groups: str, rng: np.random.Generator
) -> tuple[CompiledModel, Draws]:
    """The model and draws that simulate the "same" groups again, or "new" ones.

    A row's own label is always drawn anew: given its label, any row looks well fitted.
    """
    effects, snapshot = group_effects(model), model.snapshot
    hidden = [
        name for name in snapshot.free if name not in model.space.values and name not in effects
    ]
    hidden += [name for name in model.space.discrete if name in known_latent(model)]
    if groups == "new":
        return model.without([*hidden, *effects]), draws
    if effects and isinstance(model, MarginalModel) and not model.has_labels:
        draws = model.with_effects(draws, rng)
    return model.without(hidden), draws
