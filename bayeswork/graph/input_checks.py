"""Refuses new inputs at which a model would give a number that answers another question."""

from typing import Any

import numpy as np
from pytensor.graph import Constant, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayeswork.errors import ModelError, listed
from bayeswork.graph.at_inputs import Arrays, AtInputs


def require_row_by_row(at: AtInputs) -> None:
    """Refuse unless resampling the named inputs' rows resamples the predictions likewise."""
    n, rng = at.length, np.random.default_rng(0)
    rows = (np.arange(n) + rng.integers(1, max(n, 2), n)) % n  # no row stays where it is
    moved = {k: a[rows] if k in at.by_row else a for k, a in at.training.items()}
    graphs = [graph for graph in map(at.typical, at.graphs) if graph is not None]
    # At the initial point a coefficient is 0, and hides its covariate. Larger values may
    # saturate a link and hide it too, so two sizes are tried.
    for size in (0.1, 1e-7):
        values = _near_start(at, size, rng)
        both = [at.at_start(graphs, values, each) for each in (at.training, moved)]
        for before, after in zip(*both, strict=True):
            expected = before[rows] if before.shape[:1] == (n,) else before
            scale = np.abs(before[np.isfinite(before)].astype(float)).max(initial=0)
            if not np.allclose(after, expected, rtol=0, atol=1e-11 * scale, equal_nan=True):
                raise _refusal(at)


def in_range(at: AtInputs, inputs: Arrays) -> Arrays:
    """Refuse codes that index nothing, which JAX would answer with the last element.

    A known group stands for a new one, provided that the groups differ only by their effects.
    """
    inputs = dict(inputs)
    for node in toposort(at.graphs):
        if not isinstance(node.op, AdvancedSubtensor):
            continue
        array, *indexes = node.inputs
        for axis, entry in enumerate(node.op.idx_list):
            sources = set(ancestors([indexes[entry]])) if isinstance(entry, int) else set()
            names = [name for name in at.by_row if at.placeholders[name] in sources]
            if len(names) != 1 or indexes[entry].dtype == "bool":
                continue
            [name], [size] = names, at.at_start([array.shape[axis]], None, at.training)
            codes, rows = inputs[name], np.arange(at.length)
            distinct, back = np.unique(codes, axis=0, return_inverse=True)
            batches = [
                at.training | {name: distinct[(first + rows) % len(distinct)]}
                for first in range(0, len(distinct), at.length)
            ]
            found = [at.at_start([indexes[entry]], None, each)[0] for each in batches]
            places = np.concatenate([each.reshape(at.length, -1) for each in found])[back]
            if not (outside := ((places < 0) | (places >= size)).any(axis=1)).any():
                continue
            if at.snapshot.uses([array]).isdisjoint(at.fresh):
                raise ModelError(
                    f"{name} has the value {codes[outside].flat[0]}, which indexes nothing in "
                    "the model. For a group with an effect not yet seen, pass groups='new'.",
                    [name],
                )
            if not _are_alike(at, array, axis):
                raise ModelError(
                    f"{name} has the value {codes[outside].flat[0]}, a group not yet seen, but "
                    "the groups differ by more than their effects, as they do if each has a "
                    "covariate. With groups='new', give the code of a known group that is like "
                    "the new one: its covariates are used, and its effect is not.",
                    [name],
                )
            inputs[name] = codes.copy()
            inputs[name][outside] = at.training[name][0]
    return inputs


def _are_alike(at: AtInputs, array: Any, axis: int) -> bool:
    """Whether an array is the same for every group once their effects are equally unusual."""
    values = _near_start(at, 0.1, np.random.default_rng(0))
    for name in at.fresh:
        if (start := at.snapshot.initial[name]).dtype == float:
            centre = at.typical(at.snapshot.values[name])
            start = (start if centre is None else at.at_start([centre], values)[0]) + 0.1
        values[name] = start
    [found] = at.at_start([array], values, at.training)
    return bool(np.allclose(found, found.take([0], axis), rtol=1e-11, atol=0))


def _near_start(at: AtInputs, size: float, rng: np.random.Generator) -> dict[str, Any]:
    return {
        name: value + size * rng.uniform(0.1, 1, value.shape) if value.dtype == float else value
        for name, value in at.snapshot.initial.items()
    }


def _refusal(at: AtInputs) -> ModelError:
    used = {v.name for v in ancestors(at.as_trained) if isinstance(v, Constant)}
    missing = [
        name
        for name, array in (at.snapshot.data | at.snapshot.responses).items()
        if name in used - at.placeholders.keys() and array.shape[:1] == (at.length,)
        if not np.array_equal(array, at.snapshot.responses[at.response])
    ]
    advice = (
        f"Give new values for {listed(missing)} too."
        if missing
        else "Put every array that has a value for each row in a pm.Data, and give new values "
        "for each. A row's prediction cannot depend on the other rows' order."
    )
    return ModelError(
        f"A row of {at.response} depends on more than {listed(at.by_row) or 'those'}, so "
        f"it cannot be predicted at new inputs. {advice} If the rest are group effects, "
        "groups='new' predicts for groups not yet seen.",
        missing or [at.response],
    )
