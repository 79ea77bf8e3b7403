"""The quantities that a fit reports: free variables and Deterministics, with their labels."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from jax.tree_util import Partial
from numpy.typing import NDArray

from bayeswork.graph.snapshot import Snapshot
from bayeswork.graph.space import Space
from bayeswork.graph.to_jax import to_jax


class Quantities:
    """Named functions of the parameters, laid end to end as one flat vector."""

    def __init__(
        self, space: Space, graphs: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.space, self.graphs = space, dict(graphs)
        self.shapes = {name: shapes[name] for name in graphs}
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        #: The variable that each element of the flat vector belongs to.
        self.owners = np.repeat(list(graphs), sizes)

    @cached_property
    def function(self) -> Partial:
        """{name: natural value} -> flat vector."""
        pieces = [graph.ravel().astype("float64") for graph in self.graphs.values()]
        return to_jax([self.space.values], pt.concatenate(pieces))

    def dataset(self, flat: NDArray[Any], *leading: str) -> xr.Dataset:
        """Label an array whose last axis is the flat vector; `leading` names its other axes."""
        arrays = {}
        for name, shape in self.shapes.items():
            values = flat[..., self.owners == name].reshape(flat.shape[:-1] + shape)
            arrays[name] = labelled(self.space.snapshot, name, values, leading)
        return xr.Dataset(arrays)


def labelled(
    snapshot: Snapshot, name: str, values: NDArray[Any], leading: Sequence[str] = ()
) -> xr.DataArray:
    """Give a variable's values the model's dims and coords, or ArviZ's defaults."""
    declared = dict(enumerate(snapshot.dims.get(name, ())))
    coords = {
        dim: pd.RangeIndex(length) for dim, length in zip(leading, values.shape, strict=False)
    }
    for axis, length in enumerate(values.shape[len(leading) :]):
        dim, labels = declared.get(axis), snapshot.coords.get(declared.get(axis))
        if labels is None or len(labels) != length:
            dim, labels = (dim if labels is None else None), range(length)
        if dim is None or dim in coords:
            dim = f"{name}_dim_{axis}"
        coords[dim] = pd.Index(labels, tupleize_cols=False)
    return xr.DataArray(
        values, coords={d: np.asarray(c) for d, c in coords.items()}, dims=list(coords)
    )
