"""Finds points at which a model's density is finite, or explains why there are none."""

from collections.abc import Sequence
from contextlib import suppress

import jax
import numpy as np

from bayeswork.errors import ModelError, listed
from bayeswork.graph.compiled import CompiledModel, once_per_model
from bayeswork.graph.joint import joint_of
from bayeswork.graph.mixture import levels_of
from bayeswork.methods.options import Initvals
from bayeswork.methods.reporting import natural
from bayeswork.numerics.approach import approached
from bayeswork.numerics.batching import Floats, take
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.search import affordable_starts, candidate_starts
from bayeswork.numerics.sweeps import State, from_python


@once_per_model
def posterior_objective(model: CompiledModel) -> Objective:
    """The log posterior density, as something to maximise."""
    terms, space = model.log_posterior, model.space
    length = jax.eval_shape(terms, space.start, {}).size
    return Objective(terms, length, overhead=model.overhead, edges=space.edges)


def scattered(objective: Objective, centres: Floats, offsets: Floats) -> Floats:
    """centres + offsets, halving each offset until the objective is finite there."""
    for _ in range(30):
        points = centres + offsets
        feasible = np.isfinite(objective.values(points, np.zeros(len(points), int)))
        if feasible.all():
            break
        offsets = np.where(feasible[:, None], offsets, offsets / 2)
    return np.where(feasible[:, None], points, centres)


def dispersed_states(
    model: CompiledModel, initvals: Initvals, count: int, rng: np.random.Generator
) -> list[State]:
    """States about the initial point, with labels at random wherever that is possible."""
    space, objective = model.space, posterior_objective(joint_of(model))
    start = _possible_start(model, initvals) if initvals else _default_start(model)
    points = np.tile(start, (count, 1))
    for name in [each for each in space.discrete if each not in (initvals or {})]:
        with suppress(ModelError):  # its values cannot be listed
            (lowest, levels), tried = levels_of(model.snapshot, name), points.copy()
            tried[:, space.coordinates([name])] = lowest + rng.integers(
                levels, size=(count, len(levels))
            )
            possible = np.isfinite(objective.values(tried, np.zeros(count, int)))
            points[possible] = tried[possible]
    offsets = rng.uniform(-1, 1, points.shape) * ~np.isin(space.owners, space.discrete)
    return states_at(model, scattered(objective, points, offsets))


def _possible_start(model: CompiledModel, initvals: Initvals = None) -> Floats:
    start, objective = model.space.start_from(initvals), posterior_objective(joint_of(model))
    if np.isfinite(objective.values(start[None], np.zeros(1, int))[0]):
        return start
    return np.asarray(feasible_starts(model, posterior_objective(model), start)[0])


_default_start = once_per_model(_possible_start)


def states_at(model: CompiledModel, points: Floats) -> list[State]:
    """The variables' natural values at each point."""
    states = natural(model.space, points)
    return [take(states, np.s_[row, ...]) for row in range(len(points))]


def near_the_mass(
    model: CompiledModel, objective: Objective, points: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The points moved towards the posterior, and a first guess at each coordinate's scale."""
    space = model.space
    variables = [space.coordinates([name]) for name in space.values if name not in space.discrete]
    return approached(objective.terms, points, variables, space.bounded, rng)


def states_near_the_mass(
    model: CompiledModel, states: Sequence[State], rng: np.random.Generator
) -> tuple[list[State], Floats]:
    """`near_the_mass`, for natural values."""
    points = np.array([from_python(model.space.unconstrain)(state) for state in states])
    points, scale = near_the_mass(model, posterior_objective(joint_of(model)), points, rng)
    return states_at(model, points), scale


def feasible_starts(model: CompiledModel, objective: Objective, start: Floats) -> Floats:
    """`start` and some points about it, keeping those at which the objective is finite."""
    candidates = candidate_starts(start, model.space.units)
    # On large data few starts are climbed, so the rest are looked at only if those fail.
    for count in (
        4 + 2 * affordable_starts(objective, len(start), len(candidates)),
        len(candidates),
    ):
        tried = candidates[:count]
        if (feasible := np.isfinite(objective.values(tried, np.zeros(len(tried), int)))).any():
            return tried[feasible]

    # The rows to blame are those that fail wherever the parameters are.
    broken = np.all([~np.isfinite(objective.pointwise(point)) for point in candidates[::8]], axis=0)
    rows = [model.rows.locate(term) for term in np.flatnonzero(broken[: len(model.rows.of_term)])]
    if not rows:
        raise ModelError(
            "The model's density is zero or undefined at its initial point and at every other "
            "point that was tried. Pass initvals= at which the data are possible."
        )
    name = rows[0][0]
    culprits = [row for owner, row in rows if owner == name]
    cause = (
        "The model's data hold NaN: drop or fill in the rows with a missing covariate."
        if model.data_have_nan()
        else "Check for infinite values and for responses that the distribution cannot produce; "
        "if the data are right, pass initvals= at which they are possible."
    )
    raise ModelError(
        f"The likelihood of {name} is zero or undefined in row{'s' * (len(culprits) > 1)} "
        f"{listed(culprits)} (counting from 0), for every parameter value that was tried. {cause}",
        [name],
    )
