"""Tells latent variables, which belong to the likelihood, from parameters.

A non-centred effect is looked for in two ways, and neither can replace the other. The graph's shape
(`scaled.py`) is exact whatever the data's units, but shows only plain products. Differences
(`absorbed.py`) see through any operation, but a link that saturates or a huge covariate hides them.
"""

from collections.abc import Sequence
from typing import Any

from pymc.distributions.distribution import support_point

from bayeswork.graph.absorbed import absorbed_effects
from bayeswork.graph.interpret import evaluate
from bayeswork.graph.scaled import has_own_scale
from bayeswork.graph.snapshot import Snapshot


def find_latent(snapshot: Snapshot, free: Sequence[str], terms: Sequence[Any]) -> list[str]:
    """The latent variables among `free`, given the log-likelihood's `terms`."""
    standard = [
        name
        for name in free
        if snapshot.initial[name].size > 1 and snapshot.initial[name].dtype.kind == "f"
        if snapshot.uses([snapshot.densities[name]]) == {name} and _is_zero_centred(snapshot, name)
    ]
    latent: list[str] = []
    found = absorbed_effects(snapshot, free, standard)
    while True:  # a latent variable's density joins the likelihood, and may bring in the next level
        direct = snapshot.uses(terms)
        found += [
            name
            for name in free
            if name in direct and name not in latent and _is_latent(snapshot, name, free, terms)
        ]
        if not found:
            return [name for name in free if name in latent]
        latent += found
        terms = [*terms, *(snapshot.densities[name] for name in found)]
        found = []


def _is_latent(snapshot: Snapshot, name: str, free: Sequence[str], terms: Sequence[Any]) -> bool:
    initial = snapshot.initial[name]
    if initial.dtype.kind != "f":
        return initial.size > 1  # labels are latent, and a single changepoint is a parameter
    hyperparameters = (snapshot.uses([snapshot.densities[name]]) & set(free)) - {name}
    if hyperparameters - snapshot.uses(terms):
        return True
    is_scaled = initial.size > 1 and has_own_scale(snapshot, name, free, terms)
    return is_scaled and _is_zero_centred(snapshot, name)


def _is_zero_centred(snapshot: Snapshot, name: str) -> bool:
    try:
        centre = support_point(snapshot.free[name])
    except NotImplementedError:
        return False
    return not evaluate([centre])[0].any()
