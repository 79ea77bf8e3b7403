"""Gibbs steps for the discrete variables that have no hand-written conditional."""

from collections.abc import Sequence
from contextlib import suppress

import jax
import numpy as np

from bayeswork.errors import ConditionalError, ModelError, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.joint import joint_of
from bayeswork.graph.marginal import MarginalModel, summed_posterior
from bayeswork.graph.mixture import levels_of
from bayeswork.numerics.batching import Indices
from bayeswork.numerics.dependence import reached_from
from bayeswork.numerics.discrete import Discrete, colouring, locked
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.sweeps import State, Step, from_python

# The most terms to compute in trying every value of a discrete variable.
MAX_ENUMERATED = 20_000_000


def discrete_steps(
    model: CompiledModel, names: Sequence[str], state: State, may_enumerate: bool = True
) -> list[Step]:
    """Each variable by trying every value, or else by Metropolis. `state` is a possible one."""
    if names and list(names) == model.space.discrete:
        with suppress(ModelError):  # they cannot be summed out
            summed = summed_posterior(model)
            # Labels that rule out some of one another's values might never move one at a time.
            if isinstance(summed, MarginalModel) and summed.rules_out_some_labels():
                return [Step(tuple(names), "derived Categorical", summed.redrawn_labels)]
    found = {name: _coloured(model, name, state) for name in names}
    owners = {name: table for name, (_, table) in found.items()}
    if tied := locked(from_python(joint_of(model).terms), state, owners):
        raise ConditionalError(
            f"The elements of {listed(tied)} have a fixed total, or are otherwise so tied that "
            "they cannot change one at a time. Write their conditional.",
            tied,
        )
    return [_step(model, name, *found[name], may_enumerate) for name in names]


def _coloured(model: CompiledModel, name: str, state: State) -> tuple[Indices, Indices]:
    joint = joint_of(model)
    if found := colouring(reached_from(joint.terms, state, [name]), state[name].size, joint.cost):
        return found
    raise ConditionalError(
        f"{name} has too many elements that depend on one another to be updated one at a time. "
        "Write its conditional.",
        [name],
    )


def _step(
    model: CompiledModel, name: str, colours: Indices, owners: Indices, may_enumerate: bool
) -> Step:
    lowest = levels = np.zeros(len(colours), int)
    with suppress(ModelError):  # there is no end to its values
        lowest, levels = levels_of(model.snapshot, name)
    most = int(levels.max())
    most *= may_enumerate and most * owners.size <= MAX_ENUMERATED
    law = Discrete(joint_of(model).terms, colours, owners, lowest, levels, name, most)
    update = Partial(Discrete.update, law := jax.device_put(law))
    if not most:
        return Step((name,), "Metropolis", update)
    density = Partial(Discrete.log_density, law) if len(owners) == 1 else None
    return Step((name,), f"derived {'Bernoulli' if most == 2 else 'Categorical'}", update, density)
