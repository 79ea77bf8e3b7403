"""Negative binomial and Student's t densities that keep their digits as the shape grows.

Data often want the Poisson or the normal limit, so the optimiser goes there. PyMC subtracts two
huge log-gammas, and by a shape of 1e9 their rounding outweighs the likelihood's own slope.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters, logpow
from pymc.logprob.rewriting import logprob_rewrites_basic_query, logprob_rewrites_db
from pytensor.graph import FunctionGraph, ancestors
from pytensor.tensor.random import basic as families

# From this far up, these terms of Stirling's series are right to 1e-13.
SHIFT, STIRLING = 7, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


class NegativeBinomialRV(families.NegBinomialRV):
    """PyMC's negative binomial in all but the density."""


class StudentTRV(families.StudentTRV):
    """PyMC's t in all but the density."""


class NegativeBinomial(pm.NegativeBinomial):
    """Defining it tells PyMC the density of its `rv_op`."""

    rv_op = NegativeBinomialRV()

    @staticmethod
    def logp(y: Any, n: Any, p: Any) -> Any:
        n = n.astype("float64")
        density = _log_gamma_ratio(n, y) - pt.gammaln(y + 1.0) + logpow(1 - p, y) + logpow(p, n)
        return check_parameters(pt.switch(y < 0, -np.inf, density), p >= 0, p <= 1, n > 0)


class StudentT(pm.StudentT):
    """Defining it tells PyMC the density of its `rv_op`."""

    rv_op = StudentTRV()

    @staticmethod
    def logp(y: Any, nu: Any, mu: Any, sigma: Any) -> Any:
        nu, sigma = nu.astype("float64"), sigma.astype("float64")
        constant = _log_gamma_ratio(nu / 2, 0.5) - pt.log(np.pi * nu) / 2 - pt.log(sigma)
        density = constant - (nu + 1) / 2 * pt.log1p(((y - mu) / sigma) ** 2 / nu)
        return check_parameters(density, sigma > 0, nu > 0)


STABLE: dict[type, Any] = {
    pm.NegativeBinomial.rv_type: NegativeBinomial.rv_op,
    pm.StudentT.rv_type: StudentT.rv_op,
}


def with_stable_densities(graphs: Mapping[str, Any]) -> dict[str, Any]:
    """Swap the families wherever they stand: as a response, a prior, or part of a mixture."""
    graph = FunctionGraph(outputs=list(graphs.values()), clone=False)
    for node in graph.toposort():
        if stable := STABLE.get(type(node.op)):
            outputs = stable.make_node(*node.inputs).outputs
            graph.replace_all(list(zip(node.outputs, outputs, strict=True)))
    return dict(zip(graphs, graph.outputs, strict=True))


def density_rewriter(random: Iterable[Any]) -> Any:
    """PyMC's, less a shortcut for `MvNormal(tau=)` that is wrong for a stack of precisions."""
    query = logprob_rewrites_basic_query
    nodes = [each.owner for each in ancestors(random) if each.owner]
    if any(isinstance(n.op, families.MvNormalRV) and n.outputs[1].ndim > 1 for n in nodes):
        query = query.excluding("mv_normal_to_precision_mv_normal")
    return logprob_rewrites_db.query(query)


def _log_gamma_ratio(x: Any, more: Any) -> Any:
    """log Γ(x + more) - log Γ(x), by the difference of Stirling's series further up.

    Γ(z + 1) = z Γ(z) leads up there. It is all far cheaper than a log-gamma and a digamma a row.
    """

    def remainder(z: Any) -> Any:
        return reduce(lambda total, term: term + total / z**2, STIRLING[::-1]) / z

    high = x + SHIFT
    series = (high + more - 0.5) * pt.log1p(more / high) + more * (pt.log(high) - 1)
    series += remainder(high + more) - remainder(high)
    # The first factor stands alone, since a tiny x would make the product overflow.
    factors = reduce(mul, (1 + more * (1 / (x + i)) for i in range(1, SHIFT)))
    return series - pt.log(factors) - pt.log1p(more / x)
