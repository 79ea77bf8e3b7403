"""States that throw a model's switches: its discrete variables, and those that pass through a kink.

While an indicator is 0, or a knot lies beyond the data, whatever it multiplies is missing from the
density, and so looks conjugate. A few nearby states prove nothing about the other side.
"""

import numpy as np

from bayeswork.errors import ModelError
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.joint import joint_of
from bayeswork.graph.mixture import levels_of
from bayeswork.graph.smoothness import enters_smoothly
from bayeswork.methods.starts import states_at
from bayeswork.numerics.sweeps import State, from_python

# The most values that all the switches take together, and how many more are set at random.
MAX_SETTINGS, RANDOM_SETTINGS = 12, 4
# How far a continuous switch moves: on a log or logit scale, and in its own units.
BOUNDED_REACH, UNBOUNDED_REACH = 2.0, 8.0


def switches_of(model: CompiledModel) -> list[str]:
    """An absolute value is no switch, since it hides nothing."""
    return [
        name
        for name in model.space.values
        if name in model.space.discrete or not enters_smoothly(model.snapshot, name, positive=True)
    ]


def switched_states(model: CompiledModel, state: State, names: list[str]) -> list[State]:
    """Possible copies of a state, in which these variables run from one end to the other."""
    if not names:
        return []
    space, rng = model.space, np.random.default_rng(0)
    ranges = {name: _range(model, state, name) for name in names if name in space.discrete}
    count = max([2, *(int(levels.max()) for _, levels in ranges.values())])
    count = min(count, MAX_SETTINGS) if len(ranges) == len(names) else MAX_SETTINGS
    even = np.linspace(0, 1, count)[:, None] + np.zeros(space.size)
    shares = np.vstack([even, rng.uniform(size=(RANDOM_SETTINGS, space.size))])

    reach = np.where(space.bounded, BOUNDED_REACH, UNBOUNDED_REACH)
    points = space.start + np.sinh((2 * shares - 1) * reach) * np.isin(space.owners, names)
    for name, (lowest, levels) in ranges.items():
        own = space.coordinates([name])
        points[:, own] = lowest + np.round(shares[:, own] * (levels - 1))
    states = [state | {name: each[name] for name in names} for each in states_at(model, points)]
    terms = from_python(joint_of(model).terms)
    return [each for each in states if np.isfinite(terms(each)).all()]


def _range(model: CompiledModel, state: State, name: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        return levels_of(model.snapshot, name)
    except ModelError:  # a count has no last value
        return np.minimum(state[name].ravel(), 0), 2 * np.abs(state[name].ravel()) + 4
