"""The quantities that a fit reports: free variables and Deterministics, with their labels."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from xarray.indexes import PandasIndex

from bayeswork.graph.snapshot import Snapshot, substitute
from bayeswork.graph.space import Space
from bayeswork.graph.to_jax import to_jax
from bayeswork.numerics.batching import Floats, map_draws
from bayeswork.numerics.draws import count_of
from bayeswork.numerics.partial import Partial

#: The free variables' natural values, by name, with the draws along the leading axis.
type Draws = Mapping[str, NDArray[Any]]
#: Constants of a graph, and the named placeholders that stand in for them.
type Lifted = Mapping[Any, Any]


class Quantities:
    """Named functions of the parameters, laid end to end as one flat vector."""

    def __init__(
        self, space: Space, graphs: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.space, self.graphs = space, dict(graphs)
        self.shapes = {name: shapes[name] for name in graphs}
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        #: The variable that each element of the flat vector belongs to.
        self.owners = np.repeat(np.array(list(graphs), str), np.array(sizes, int))
        self._inputs = dict(space.values)

    @cached_property
    def function(self) -> Partial:
        """{name: natural value} -> flat vector."""
        pieces = [graph.ravel().astype("float64") for graph in self.graphs.values()]
        return to_jax([self._inputs], pt.concatenate(pieces))

    @property
    def in_graph(self) -> Quantities:
        """The leading quantities that the model itself computes, which is usually all."""
        return self

    def evaluate(self, draws: Draws) -> Floats:
        """The flat vector for each draw."""
        if set(self.shapes) <= set(draws):  # nothing to compute, so nothing to compile
            count = count_of(draws)
            pieces = [draws[name].reshape(count, -1) for name in self.shapes]
            return np.concatenate([np.zeros((count, 0)), *pieces], axis=1, dtype=float)
        own = {name: draws[name] for name in self._inputs}
        cost = len(self.owners) + sum(values[0].size for values in own.values())
        return np.asarray(map_draws(self.function, own, cost))

    @classmethod
    def of_function(cls, space: Space, function: Partial) -> Self:
        """One unnamed vector: all that a function of the natural values returns, laid flat."""
        flattened = Partial(_flattened, function)
        example = {name: space.snapshot.initial[name] for name in space.values}
        quantities = cls(space, {"": None}, {"": jax.eval_shape(flattened, example).shape})
        quantities.function = flattened
        return quantities

    def positions_of(self, other: Quantities) -> NDArray[np.intp]:
        """Where each of another model's quantities stands among these, or -1 if it has none.

        Elements are matched by their labels, since a resample may list levels in another order.
        """
        positions = np.arange(len(self.owners))
        if self.space is other.space and self.shapes == other.shapes:
            return positions
        ours, found = self.dataset(positions), other.dataset(np.full(len(other.owners), -1))
        for name in self.shapes.keys() & other.shapes.keys():
            own, dims = ours[name], ours[name].dims
            is_named = dims == found[name].dims and set(dims) <= self.space.snapshot.coords.keys()
            if is_named and all(index.is_unique for index in own.indexes.values()):
                own = own.reindex_like(found[name], fill_value=-1)
            if own.shape == found[name].shape:
                found[name] = found[name].copy(data=own.to_numpy())
        return np.concatenate([positions[:0], *(a.to_numpy().ravel() for a in found.values())])

    def lifting(self, lifted: Lifted) -> Self:
        """The same quantities, for draws that bring their own values of some constants."""
        other = copy.copy(self)
        other.graphs = substitute(self.graphs, lifted)
        other._inputs = self._inputs | {each.name: each for each in lifted.values()}
        vars(other).pop("function", None)
        return other

    def dataset(self, flat: NDArray[Any], *leading: str) -> xr.Dataset:
        """Label an array whose last axis is the flat vector; `leading` names its other axes."""
        arrays, end = {}, 0
        for name, shape in self.shapes.items():
            values = flat[..., end : (end := end + math.prod(shape))]
            arrays[name] = values.copy().reshape(flat.shape[:-1] + shape)
        return all_labelled(self.space.snapshot, arrays, leading)


def _flattened(function: Partial, values: Any) -> Any:
    return jax.numpy.concatenate([each.ravel() for each in jax.tree.leaves(function(values))])


def labelled(
    snapshot: Snapshot, name: str, values: NDArray[Any], leading: Sequence[str] = ()
) -> xr.DataArray:
    """Give a variable's values the model's dims and coords, or ArviZ's defaults."""
    return all_labelled(snapshot, {name: values}, leading)[name].rename(None)


def all_labelled(
    snapshot: Snapshot, arrays: Mapping[str, NDArray[Any]], leading: Sequence[str] = ()
) -> xr.Dataset:
    """The same for several. Joining labelled arrays would align them, which takes far longer."""
    coords: dict[str, NDArray[Any]] = {}
    variables = {}
    for name, values in arrays.items():
        declared, dims = dict(enumerate(snapshot.dims.get(name, ()))), list(leading)
        coords |= {dim: np.arange(size) for dim, size in zip(leading, values.shape, strict=False)}
        for axis, length in enumerate(values.shape[len(leading) :]):
            dim, labels = declared.get(axis), snapshot.coords.get(declared.get(axis))
            if labels is None or len(labels) != length:
                dim, labels = (dim if labels is None else None), range(length)
            dim = dim and _in_tree(dim)
            if dim is None or dim in dims or len(coords.get(dim, labels)) != length:
                dim = _in_tree(f"{name}_dim_{axis}")
            if dim not in coords:
                coords[dim] = np.asarray(pd.Index(labels, tupleize_cols=False))
            dims.append(dim)
        variables[name] = xr.Variable(dims, values)
    # A ready index is not built again, nor checked against the others.
    indexes = {
        dim: PandasIndex(pd.Index(labels, tupleize_cols=False), dim, labels.dtype)
        for dim, labels in coords.items()
    }
    ready = {dim: index.create_variables()[dim] for dim, index in indexes.items()}
    return xr.Dataset(variables, xr.Coordinates(ready, indexes))


def _in_tree(dim: str) -> str:
    return dim.replace("/", "\N{DIVISION SLASH}")  # a tree would read a slash as a path
