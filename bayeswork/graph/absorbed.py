"""Finds latent effects by what they do, where the shape of the graph does not give them away.

A non-centred effect is one whose size the other variables can absorb: scale it up, scale them
down, and the data's distribution is unchanged. That holds whether the scale reaches it through
a repeat, an einsum, a hand-written correlation or a GP's spectrum.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from pytensor.graph import ancestors
from pytensor.scalar import basic as scalar
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.shape import Shape, Shape_i

from bayeswork.graph.interpret import python_function
from bayeswork.graph.simulator import Simulator
from bayeswork.graph.snapshot import Snapshot
from bayeswork.numerics.batching import Floats

# Scales, correlations and length scales are few; a longer variable is not tried as an absorber.
MAX_ABSORBER = 30
STEP = 1e-5


def absorbed_effects(snapshot: Snapshot, free: Sequence[str], standard: Sequence[str]) -> list[str]:
    """The latent vectors among `free`. `standard` are those with a fixed, zero-centred prior."""
    arguments = Simulator(snapshot.given(snapshot.observed, snapshot.free), {}).arguments
    arguments = [each for each in arguments if each.dtype == "float64"]
    direct = snapshot.uses(arguments)
    scaled = [name for name in standard if _meets_a_parameter(snapshot, name, arguments)]
    parents = {
        name: used
        for name in free
        if name in direct and snapshot.initial[name].size > 1
        if len(used := snapshot.uses([snapshot.densities[name]]) - {name})
    }
    if not scaled and not parents:
        return []

    slope, states = _slopes(snapshot, arguments), _generic_states(snapshot, standard)

    def columns(without: Sequence[str]) -> tuple[Floats, list[str]]:
        small = [
            name
            for name in free
            if name in direct and name not in without and snapshot.initial[name].dtype.kind == "f"
            if snapshot.initial[name].size <= MAX_ABSORBER
        ]
        moves = [(n, unit) for n in small for unit in np.eye(snapshot.initial[n].size)]
        slopes = [np.concatenate([slope(s, {n: unit}) for s in states]) for n, unit in moves]
        return np.array(slopes).T, [name for name, _ in moves]

    found: list[str] = []
    if scaled:
        absorbers, owners = columns([n for n in standard if n not in scaled])
        lengths = np.array([snapshot.initial[owner].size for owner in owners])
        # Effects that share one scale, as in t * (u + v), can only be absorbed together.
        for names in [*combinations(scaled, 1), *combinations(scaled, 2), tuple(scaled)]:
            growth = np.concatenate([slope(s, {n: s[n].ravel() for n in names}) for s in states])
            sizes = [snapshot.initial[name].size for name in names]
            # A zero-centred vector may hold the log scales of longer ones.
            may_absorb = ~np.isin(owners, scaled) | (lengths < min(sizes))
            if not set(names) & set(found) and _is_spanned(growth, absorbers[..., may_absorb]):
                counts = lengths[~np.isin(owners, scaled)]
                # In a_j * (ability_i - b_j), b has a scale for each element, and is a parameter.
                found += [
                    name
                    for name, size in zip(names, sizes, strict=True)
                    if size == max(sizes) or size not in counts
                ]
    if parents:
        # A hyperparameter may act on the data directly, yet only in ways that others can undo.
        for state in states:  # scaling another effect does not count as acting on the data
            state.update({name: 0 * state[name] for name in found})
        matrix, owners = columns([*parents, *found])
        for name, hyperparameters in parents.items():
            own = np.flatnonzero(np.isin(owners, list(hyperparameters)))
            if any(
                not matrix[:, i].any() or _is_spanned(matrix[:, i], np.delete(matrix, i, 1))
                for i in own
            ):
                found.append(name)
    return found


def _meets_a_parameter(snapshot: Snapshot, name: str, arguments: Sequence[Any]) -> bool:
    """Whether a variable is combined with another by anything but a sum. Most never are."""
    shapes = [
        v for v in ancestors(arguments) if v.owner and isinstance(v.owner.op, Shape | Shape_i)
    ]
    for node in {variable.owner for variable in ancestors(arguments, shapes)} - {None}:
        op = getattr(node.op, "scalar_op", node.op)
        if len(node.inputs) > 1 and not isinstance(op, scalar.Add | scalar.Sub | Join | MakeVector):
            uses = [used for each in node.inputs if (used := snapshot.uses([each]))]
            if len(uses) > 1 and any(name in used for used in uses):
                return True
    return False


def _generic_states(snapshot: Snapshot, standard: Sequence[str]) -> list[dict[str, Any]]:
    """Two states that differ only in the effects: one change of scale must serve them both."""
    rng = np.random.default_rng(0)

    def moved(value: Any) -> Any:
        noise = rng.uniform(0.02, 0.1, value.shape)
        return (
            np.where(value == 0, noise, value * (1 - noise)) if value.dtype.kind == "f" else value
        )

    shared = {name: moved(value) for name, value in snapshot.initial.items()}
    return [shared | {n: rng.normal(0, 0.1, shared[n].shape) for n in standard} for _ in range(2)]


def _slopes(snapshot: Snapshot, arguments: Sequence[Any]) -> Callable[..., Floats]:
    """How the observed distributions' arguments change, at a state, along a direction."""
    function = python_function([snapshot.values[name] for name in snapshot.initial], arguments)

    def at(state: Mapping[str, Any], direction: Mapping[str, Floats], step: float) -> Floats:
        values = [
            np.asarray(v + step * direction[n].reshape(v.shape) if n in direction else v)
            for n, v in state.items()
        ]
        return np.concatenate([np.ravel(each) for each in function(*values)])

    def slope(state: Mapping[str, Any], direction: Mapping[str, Floats]) -> Floats:
        with np.errstate(all="ignore"):
            change = at(state, direction, STEP) - at(state, direction, -STEP)
        return np.nan_to_num(change / (2 * STEP), posinf=0, neginf=0)

    return slope


def _is_spanned(target: Floats, columns: Floats) -> bool:
    if not columns.size or not target.any():
        return False
    table = np.column_stack([columns, target])
    for axis in (0, 1):
        table = table / np.maximum(np.abs(table).max(axis=axis, keepdims=True), 1e-300)
    fitted = table[:, :-1] @ np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
    return bool(np.linalg.norm(table[:, -1] - fitted) < 1e-4 * np.linalg.norm(table[:, -1]))
