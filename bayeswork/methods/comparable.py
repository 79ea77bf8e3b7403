"""Decides whether models' likelihoods are of the same observations, and on the same scale."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayeswork.errors import ModelError, listed
from bayeswork.graph.censoring import is_probability
from bayeswork.graph.compiled import CompiledModel
from bayeswork.numerics.batching import Floats

type Transformation = Callable[[Floats], Any] | str

NAMED: dict[str, Callable[[Floats], Any]] = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}


def on_same_rows(models: Mapping[str, Any]) -> Mapping[str, Any]:
    """Formulas of one table drop the rows that are incomplete for any of them."""
    if not any(getattr(model, "recipe", None) for model in models.values()):
        return models
    from bayeswork import formulas  # Bambi is slow to import

    return formulas.on_same_rows(models)


def log_jacobians(
    models: Mapping[str, CompiledModel], transformed: Mapping[str, Transformation]
) -> dict[str, Floats]:
    """What moves each transformed model's rows to the common scale. Refuses unlike models."""
    if unknown := [name for name in transformed if name not in models]:
        raise ValueError(
            f"transformed names {listed(unknown)}, but the models are {listed(models)}."
        )
    if not (plain := [name for name in models if name not in transformed]):
        raise ValueError("One model must be of the response itself, and not in transformed.")
    reference, jacobians = models[plain[0]], {}
    for name, model in models.items():
        if model is reference and name not in transformed:
            continue
        expected = list(reference.responses.values())
        if name in transformed:
            expected, jacobians[name] = _transformed(reference, transformed[name])
        if reason := _difference(reference, model, expected, name in transformed):
            raise ModelError(
                f"The likelihoods of {plain[0]} and {name} cannot be compared: {reason}",
                [plain[0], name],
            )
    return jacobians


def _difference(
    reference: CompiledModel, model: CompiledModel, expected: list[Any], is_transformed: bool
) -> str | None:
    found = list(model.responses.values())
    if (
        list(model.responses) != list(reference.responses)
        and model.responses.keys() == reference.responses.keys()
    ):
        return "their observed variables are declared in different orders. Use one order."
    if [y.shape for y in expected] != [y.shape for y in found]:
        sizes = [listed(y.size for y in each) or "no" for each in (expected, found)]
        return (
            f"their rows differ ({sizes[0]} against {sizes[1]} values). Fit both to the same rows."
        )
    for ours, theirs in zip(expected, found, strict=True):
        if not np.allclose(theirs, ours, rtol=0, atol=1e-6 * np.ptp(ours * 1.0) * is_transformed):
            if is_transformed:
                return "the second's response is not the declared function of the first's."
            return (
                "their responses have different values. If one is a function of the other, "
                "declare it to bw.compare, as in transformed={name: np.log}."
            )
    masses = [[is_probability(m.snapshot, n) for n in m.responses] for m in (reference, model)]
    if not all(map(np.array_equal, *masses, strict=False)):
        return "one gives a density where the other gives a probability."
    return None


def _transformed(model: CompiledModel, transformation: Transformation) -> tuple[list[Any], Floats]:
    if not callable(transformation) and transformation not in NAMED:
        raise ValueError(f"A transformation is a function, or one of {listed(NAMED)}.")
    if len(model.responses) != 1:
        raise ModelError("A transformation needs models with one observed variable.")
    function = transformation if callable(transformation) else NAMED[transformation]
    [(name, y)] = model.responses.items()
    y = y.astype(float)
    step = 1e-5 * np.where(y == 0, np.abs(y).max() * 1e-3, np.abs(y))
    with np.errstate(all="ignore"):
        slopes = _slopes(function, y, step)
        logs = np.where(is_probability(model.snapshot, name), 0, np.log(np.abs(slopes)))
        if not np.isfinite(logs).all() or (slopes > 0).any() == (slopes < 0).any():
            raise ModelError(
                f"The transformation must rise or fall steadily at every value of {name}.", [name]
            )
        return [function(y)], logs.reshape(len(model.rows.unit_of_row), -1).sum(axis=1)


def _slopes(function: Callable[[Floats], Any], y: Floats, step: Floats) -> Floats:
    """The slope at each value, with any summary of the data (as in standardising) held fixed."""
    signs = np.random.default_rng(0).choice([-1, 1], y.shape)
    one, other = ((function(y + s) - function(y - s)) / (2 * s) for s in (step, signs * step))
    if np.allclose(one, other, rtol=1e-6, atol=0, equal_nan=True):
        return np.asarray(one)
    # Both sides in one call share one summary, which differs from the data's by a divisor at most.
    ahead, behind = np.split(function(np.concatenate([y + step, y - step])), 2)
    return np.asarray(
        (ahead - behind) / (2 * step) * np.ptp(function(y)) / np.ptp(ahead + behind) * 2
    )
