"""Turns points of the parameter space into the labelled quantities that a fit reports."""

from typing import Any

import jax
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.quantities import Quantities, all_labelled
from bayeswork.graph.space import Space
from bayeswork.numerics.batching import Floats, Mask, compiled, map_draws
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.summit import Summit
from bayeswork.present.tables import element_labels


def natural(space: Space, points: Floats) -> dict[str, NDArray[Any]]:
    """The free variables at each point."""
    draws: dict[str, NDArray[Any]] = map_draws(space.constrain, points, space.size)
    return draws


def unwrapped(quantities: Quantities, values: Floats, centre: Floats | None = None) -> Floats:
    """Put each angle within half a turn of its centre, so that -3.1 and 3.1 count as close."""
    transforms = quantities.space.snapshot.transforms
    angles = [getattr(transforms.get(name), "name", "") == "circular" for name in quantities.owners]
    if not any(angles):
        return values
    centre = np.angle(np.exp(1j * values).mean(axis=0)) if centre is None else centre
    return np.where(angles, centre + np.angle(np.exp(1j * (values - centre))), values)


def values_at(quantities: Quantities, points: Floats) -> Floats:
    """The quantities' flat vector at each point."""
    return quantities.evaluate(natural(quantities.space, points))


def spread_along(quantities: Quantities, summit: Summit) -> Floats:
    """The delta method: each quantity's slope (a row) along each one-SE axis (a column)."""
    functions = quantities.function, quantities.space.constrain
    return np.asarray(_slopes(functions, summit.point, summit.basis))


@compiled
def _slopes(functions: tuple[Partial, Partial], point: jax.Array, basis: jax.Array) -> Any:
    flatten, constrain = functions
    change = jax.linearize(lambda x: flatten(constrain(x)), point)[1]
    return jax.vmap(change, in_axes=1, out_axes=1)(basis)


def support_of(quantities: Quantities, summit: Summit) -> Floats:
    """The two ends of each quantity's range: where it levels off as the parameters go far out.

    This finds (0, inf) for `sqrt(variance)` or `1 / rate` as it does for a free variable.
    """
    outside = len(quantities.owners) - len(quantities.in_graph.owners)
    if outside:  # a user's own function is not called at absurd values
        unbounded = np.repeat([[-np.inf], [np.inf]], outside, axis=1)
        return np.hstack([support_of(quantities.in_graph, summit), unbounded])
    space, rng = quantities.space, np.random.default_rng(0)
    size = space.size
    oblique = np.vstack(
        [np.ones(size), rng.uniform(0.5, 1, (32, size)) * rng.choice([-1, 1], (32, size))]
    )
    directions = np.vstack([np.eye(size), oblique, -np.eye(size), -oblique])
    centre = np.where(space.bounded, 0, summit.point)
    far = np.where(space.bounded, 170, 1e6 * np.linalg.norm(summit.basis, axis=1))
    nearby = summit.point + rng.normal(size=(64, size)) @ summit.basis.T

    def extremes(points: Floats) -> Floats:
        values = values_at(quantities, points)
        return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])

    usual, distant = extremes(nearby), extremes(centre + far * directions)
    ends = extremes(centre + 2 * far * directions)
    outwards = np.array([[-1], [1]])
    with np.errstate(invalid="ignore"):
        level = np.abs(ends - distant) <= 1e-9 * (usual[1] - usual[0]) + 1e-30
        level &= outwards * (ends - usual) >= 0
    ends = np.where(np.abs(ends) < 1e-50, 0, ends)
    return np.where(level & (ends[0] != ends[1]), ends, outwards * np.inf)


def values_with_edges(
    quantities: Quantities, points: Floats, headings: Floats, support: Floats
) -> tuple[Floats, Mask]:
    """The quantities at maxima, and which of them lie on an edge of their range.

    An ascent stops just short of an edge; what is reported is the edge itself, such as 0 or inf.
    """
    values = values_at(quantities, points)
    on_edge = np.zeros(values.shape, bool)
    if len(rows := np.flatnonzero(headings.any(axis=1))):
        limits = values_at(quantities, points[rows] + 3000 * headings[rows])
        on_edge[rows] = np.isclose(limits[:, None], support, rtol=1e-12, atol=1e-50).any(axis=1)
        values[rows] = np.where(on_edge[rows], limits, values[rows])
    return values, on_edge


def estimates(quantities: Quantities, summit: Summit) -> tuple[Floats, Mask, Floats]:
    """The quantities at one maximum, which of them are on an edge, and their ranges."""
    support = support_of(quantities, summit)
    values, on_edge = values_with_edges(
        quantities, summit.point[None], summit.heading[None], support
    )
    return values[0], on_edge[0], support


def named(quantities: Quantities, chosen: Mask) -> tuple[list[str], tuple[str, ...]]:
    """The labels of the chosen elements, and the variables that they belong to."""
    if not chosen.any():
        return [], ()
    labels = np.array(element_labels(quantities.dataset(chosen)))[chosen]
    return labels.tolist(), tuple(dict.fromkeys(quantities.owners[chosen].tolist()))


def observed_data(model: CompiledModel) -> xr.Dataset:
    """The responses, labelled."""
    return all_labelled(model.snapshot, model.responses)


def tree_of(
    model: CompiledModel, method: str, quantities: Quantities, values: Floats, **groups: xr.Dataset
) -> xr.DataTree:
    """A tree for ArviZ. `values` has the axes (chain, draw, flat vector)."""
    posterior = quantities.dataset(values, "chain", "draw")
    for name in set(model.space.discrete) & set(posterior):
        posterior[name] = posterior[name].astype(int)
    attributes = {"method": method, "inference_library": "bayeswork"}
    groups = {"posterior": posterior.assign_attrs(attributes), **groups}
    tree = xr.DataTree.from_dict(groups | {"observed_data": observed_data(model)})
    tree.attrs = attributes
    return tree
