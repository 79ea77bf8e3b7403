"""Sees a non-centred effect in the graph's shape: a vector that is only ever used times a scale."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Constant, ancestors
from pytensor.scalar import basic as scalar
from pytensor.tensor.basic import Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayeswork.graph.snapshot import Snapshot

# Scaling the input of one of these scales its output.
LINEAR = (DimShuffle, Subtensor, AdvancedSubtensor, Reshape, SpecifyShape, CumOp, Sum, Join)


def has_own_scale(snapshot: Snapshot, name: str, free: Sequence[str], terms: Sequence[Any]) -> bool:
    """Whether `terms` use a variable only times some other of `free`, which does nothing else."""
    clients = defaultdict(list)
    for variable in ancestors(terms):
        for source in variable.owner.inputs if variable.owner else ():
            clients[source].append(variable)

    scales: set[str] = set()
    products, pending = [], [snapshot.values[name]]
    while pending:
        variable = pending.pop()
        for client in clients[variable]:
            if isinstance(client.owner.op, Shape | Shape_i):
                continue
            if not _is_product(client) and not isinstance(client.owner.op, LINEAR):
                return False  # it is used unscaled somewhere
            others = [each for each in client.owner.inputs if each is not variable]
            factors = [f for each in others for f in _factors(each) if not _holds_data(f)]
            if _is_product(client) and (found := snapshot.uses(factors) & set(free)):
                scales |= found
                products.append(client)
            else:
                pending.append(client)

    # A scale that also acts elsewhere, as in beta = 10 * sigma * z, merely sets a prior's width.
    elsewhere = set(ancestors(terms, blockers=products))
    hidden = [scale for scale in scales - {name} if snapshot.values[scale] not in elsewhere]
    # Of loadings and factor scores, each scales the other. The longer one is the effect.
    return any(snapshot.initial[scale].size <= snapshot.initial[name].size for scale in hidden)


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
