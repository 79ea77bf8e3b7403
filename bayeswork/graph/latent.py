"""Tells latent variables, which belong to the likelihood, from parameters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph import Constant, ancestors
from pytensor.scalar import basic as scalar
from pytensor.tensor.basic import Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayeswork.graph.absorbed import absorbed_effects
from bayeswork.graph.interpret import evaluate
from bayeswork.graph.snapshot import Snapshot

# Scaling the input of one of these scales its output.
LINEAR = (DimShuffle, Subtensor, AdvancedSubtensor, Reshape, SpecifyShape, CumOp, Sum, Join)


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
    return bool(hyperparameters - snapshot.uses(terms) or _free_scales(snapshot, name, free, terms))


def _free_scales(
    snapshot: Snapshot, name: str, free: Sequence[str], terms: Sequence[Any]
) -> list[str]:
    """The variables that scale `name` if it is a non-centred effect; otherwise none."""
    value = snapshot.values[name]
    if snapshot.initial[name].size < 2:
        return []
    clients = defaultdict(list)
    for variable in ancestors(terms):
        for source in variable.owner.inputs if variable.owner else ():
            clients[source].append(variable)

    scales: set[str] = set()
    products, pending = [], [value]
    while pending:
        variable = pending.pop()
        for client in clients[variable]:
            if isinstance(client.owner.op, Shape | Shape_i):
                continue
            if not _is_product(client) and not isinstance(client.owner.op, LINEAR):
                return []  # it is used unscaled somewhere
            others = [each for each in client.owner.inputs if each is not variable]
            factors = [f for each in others for f in _factors(each) if not _holds_data(f)]
            if _is_product(client) and (found := snapshot.uses(factors) & set(free)):
                scales |= found
                products.append(client)
            else:
                pending.append(client)

    # A scale that also acts elsewhere, as in beta = 10 * sigma * z, merely sets a prior's width.
    elsewhere = set(ancestors(terms, blockers=products))
    hidden = sorted(scale for scale in scales - {name} if snapshot.values[scale] not in elsewhere)
    # Of loadings and factor scores, each scales the other. The longer one is the effect.
    size = snapshot.initial[name].size
    hidden = [s for s in hidden if snapshot.initial[s].size <= size]
    return hidden if hidden and _is_zero_centred(snapshot, name) else []


def _is_product(variable: Any) -> bool:
    op = variable.owner.op if variable.owner else None
    if isinstance(op, Elemwise):
        return isinstance(op.scalar_op, scalar.Mul | scalar.TrueDiv)
    return isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot)


def _factors(variable: Any) -> Iterator[Any]:
    if _is_product(variable) or (variable.owner and isinstance(variable.owner.op, DimShuffle)):
        for source in variable.owner.inputs:
            yield from _factors(source)
    else:
        yield variable


def _holds_data(factor: Any) -> bool:
    """Whether a factor combines parameters with covariates, as exp(b * x) does.

    A Cholesky factor is a scale whatever went into it, as a GP's inputs do.
    """
    ops = (each.owner.op for each in ancestors([factor]) if each.owner)
    if any(isinstance(getattr(op, "core_op", op), pt.linalg.Cholesky) for op in ops):
        return False
    return any(
        isinstance(each, Constant) and each.data.dtype.kind == "f" and each.data.size > 1
        for each in ancestors([factor])
        if hasattr(each, "dtype")
    )


def _is_zero_centred(snapshot: Snapshot, name: str) -> bool:
    try:
        centre = support_point(snapshot.free[name])
    except NotImplementedError:
        return False
    return not evaluate([centre])[0].any()
