"""The parameter space: one unconstrained vector that stands for all the free variables."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray

from bayeswork.errors import ModelError, listed
from bayeswork.graph.interpret import evaluate
from bayeswork.graph.snapshot import Snapshot, substitute
from bayeswork.graph.to_jax import to_jax
from bayeswork.graph.transforms import StraightInterval, edges_of, may_narrow
from bayeswork.numerics.partial import Partial


class Space:
    """Maps a `point` in R^size to the variables' natural values, through PyMC's transforms.

    A discrete variable takes part as a float, so that Gibbs states have a point too.
    """

    def __init__(self, snapshot: Snapshot, names: Sequence[str]) -> None:
        self.snapshot = snapshot
        self.values = {name: snapshot.values[name] for name in names}
        self.discrete = [name for name, value in self.values.items() if value.dtype != "float64"]
        self._inputs = {name: snapshot.transform_inputs(name) for name in names}
        self._forward = {name: self._transformed(name) for name in names}

        pieces = self._pieces_at({})
        self.shapes = {name: piece.shape for name, piece in pieces.items()}
        self.start = np.concatenate([piece.ravel() for piece in pieces.values()])
        self.size = len(self.start)
        #: The variable that each coordinate of a point belongs to.
        self.owners = np.repeat(list(pieces), [piece.size for piece in pieces.values()])

        self.point = pt.tensor("point", shape=(self.size,), dtype="float64")
        self._lay_out(self._cut(self.point, names))

    def split(self, *parts: Sequence[str]) -> tuple[list[Any], Space]:
        """A vector for each set of variables, and a copy whose graphs use those for `point`."""
        vectors = [pt.tensor(shape=(len(self.coordinates(names)),)) for names in parts]
        other, cuts = copy.copy(self), map(self._cut, vectors, parts, strict=True)
        other._lay_out({name: piece for cut in cuts for name, piece in cut.items()})
        return vectors, other

    def _lay_out(self, pieces: dict[str, Any]) -> None:
        self._pieces = pieces
        self.natural: dict[str, Any] = {}
        #: Each transformed variable's log Jacobian, element by element.
        self.log_jacobians: dict[str, Any] = {}
        for name in self.shapes:  # a support depends only on earlier variables
            self._add_variable(name, pieces[name])

    def _cut(self, vector: Any, names: Sequence[str]) -> dict[str, Any]:
        """By one split, whose gradient is a concatenation. That of slices is a sum of paddings."""
        shapes = {name: shape for name, shape in self.shapes.items() if name in names}
        sizes = [math.prod(shape) for shape in shapes.values()]
        parts = pt.split(vector, sizes, n_splits=len(sizes)) if len(sizes) > 1 else [vector]
        return {
            name: pt.specify_shape(part, size).reshape(shape)
            for (name, shape), size, part in zip(shapes.items(), sizes, parts, strict=False)
        }

    def at_point(self, graphs: Mapping[str, Any]) -> dict[str, Any]:
        """Rewrite graphs of the natural values as graphs of `point`."""
        return substitute(graphs, {self.values[name]: v for name, v in self.natural.items()})

    @cached_property
    def constrain(self) -> Partial:
        """point -> {name: natural value}."""
        return to_jax([self.point], self.natural)

    @cached_property
    def unconstrain(self) -> Partial:
        """{name: natural value} -> point."""
        return to_jax([self.values], self.unconstrained)

    @property
    def unconstrained(self) -> Any:
        """The point, as a graph of the natural values."""
        return pt.concatenate([each.ravel().astype("float64") for each in self._forward.values()])

    @cached_property
    def walls(self) -> Partial:
        """{name: natural value} -> -inf if a value is out of its transform's range, or else 0."""
        snapshot = self.snapshot
        names = [n for n in self.values if may_narrow(snapshot.transforms[n], snapshot.free[n])]
        outside = sum((pt.isnan(self._forward[name]).sum() for name in names), pt.zeros(()))
        return to_jax([self.values], pt.switch(outside > 0, -np.inf, outside))

    def coordinates(self, names: Sequence[str]) -> NDArray[np.intp]:
        """The positions in a point of some variables."""
        return np.flatnonzero(np.isin(self.owners, names))

    @cached_property
    def simplexes(self) -> list[NDArray[np.intp]]:
        """The coordinates of each vector that sums to one."""
        return [
            row
            for name, shape in self.shapes.items()
            if getattr(self.snapshot.transforms[name], "name", "") == "simplex"
            for row in self.coordinates([name]).reshape(-1, shape[-1])
        ]

    @cached_property
    def bounded(self) -> NDArray[np.bool_]:
        """The coordinates on a log or logit scale, for which infinity is an edge of the support.

        They are those that the Jacobian depends on; the rest are in the data's own units.
        """
        slopes = {
            name: pt.grad(log_jacobian.sum(), self._pieces[name], disconnected_inputs="ignore")
            for name, log_jacobian in self.log_jacobians.items()
        }
        generic = pt.constant(self.start + np.random.default_rng(0).uniform(0.1, 0.5, self.size))
        bounded = np.zeros(self.size, bool)
        values = evaluate(substitute(slopes, {self.point: generic}).values())
        for name, slope in zip(slopes, values, strict=True):
            bounded[self.owners == name] = slope.ravel() != 0
            bounded[self.owners == name] |= isinstance(
                self.snapshot.transforms[name], StraightInterval
            )
        return bounded

    @cached_property
    def edges(self) -> NDArray[np.float64]:
        """Below the first row or above the second, a coordinate may be running to an edge."""
        snapshot = self.snapshot
        ends = {
            name: edges_of(snapshot.transforms[name], snapshot.free[name]) for name in self.values
        }
        return np.where(
            self.bounded, np.array([ends[name] for name in self.owners]).T, [[-np.inf], [np.inf]]
        )

    @cached_property
    def units(self) -> NDArray[np.float64]:
        """One of the variable's own units, for a coordinate that is linear in it; otherwise 0."""
        transforms = [self.snapshot.transforms[name] for name in self.owners]
        straight = [1 / t.slope if isinstance(t, StraightInterval) else 0 for t in transforms]
        return np.where(self.bounded, straight, 1.0)

    def start_from(self, initvals: Mapping[str, Any] | None) -> NDArray[np.float64]:
        """The model's initial point, with the user's natural values put in."""
        if not initvals:
            return self.start
        if unknown := [name for name in initvals if name not in self.values]:
            raise ModelError(
                f"initvals names {listed(unknown)}, but the free variables are "
                f"{listed(self.values)}.",
                unknown,
            )
        pieces = self._pieces_at(initvals)
        if outside := [name for name in initvals if not np.isfinite(pieces[name]).all()]:
            raise ModelError(
                f"initvals for {listed(outside)} must lie strictly inside the prior's support.",
                outside,
            )
        return np.concatenate([piece.ravel() for piece in pieces.values()])

    def _transformed(self, name: str) -> Any:
        transform, value = self.snapshot.transforms[name], self.values[name]
        return value if transform is None else transform.forward(value, *self._inputs[name])

    def _pieces_at(self, changes: Mapping[str, Any]) -> dict[str, NDArray[np.float64]]:
        constants = {}
        for name in self.snapshot.free:  # a variable outside the space may set a support
            value = self.snapshot.values[name]
            given = np.asarray(changes.get(name, self.snapshot.initial[name]), value.dtype)
            try:
                constants[value] = pt.constant(np.broadcast_to(given, value.type.shape))
            except ValueError as error:
                raise ModelError(
                    f"The initial value of {name} has shape {given.shape}, "
                    f"but the variable has shape {value.type.shape}.",
                    [name],
                ) from error
        pieces = evaluate(substitute(self._forward, constants).values())
        return {name: p.astype(float) for name, p in zip(self.values, pieces, strict=True)}

    def _add_variable(self, name: str, piece: Any) -> None:
        transform, value = self.snapshot.transforms[name], self.values[name]
        if name in self.discrete:
            piece = pt.round(piece).astype(value.dtype)
        elif transform is not None:
            inputs = self.at_point({str(i): v for i, v in enumerate(self._inputs[name])}).values()
            self.log_jacobians[name] = transform.log_jac_det(piece, *inputs)
            piece = transform.backward(piece, *inputs)
        self.natural[name] = pt.specify_shape(piece, value.type.shape) if value.ndim else piece
