"""Lets models that differ only in their numbers share one reading, and so be fitted in a batch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import ancestors
from pytensor.graph.traversal import toposort

from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.opened import Opened
from bayeswork.graph.snapshot import frozen_variables, responses_of
from bayeswork.numerics.partial import Partial

# Whole numbers in arrays this short may be shapes, so they count as part of the structure.
MAX_SHAPE_LENGTH = 4


class Outline:
    """A model split into its structure, `key`, and its numbers. Far quicker than reading it."""

    def __init__(self, model: pm.Model) -> None:
        self.responses = responses_of(model)
        structure, constants = _walk(frozen_variables(model))
        self.numbers = [np.asarray(each.data) for each in constants]
        lengths = {len(y) for y in self.responses.values() if y.ndim}
        self.key = (
            structure,
            tuple(model.named_vars),
            tuple((name, y.shape, y.dtype) for name, y in self.responses.items()),
            tuple(type(transform) for transform in model.rvs_to_transforms.values()),
            tuple((dim, c) for dim, c in model.coords.items() if c and len(c) not in lengths),
        )


class Template:
    """A reading whose log-likelihood takes some of the model's constants as arguments."""

    def __init__(self, model: CompiledModel, positions: Sequence[int] = ()) -> None:
        self._model, self._constants = model, _walk(model.snapshot.named)[1]
        self._positions = sorted(positions)
        self.lifted = {
            self._constants[i]: self._constants[i].type(f"/constant {i}") for i in self._positions
        }

    def covering(self, outlines: Sequence[Outline]) -> Template | None:
        """A template for all these models of the same structure; None if their supports differ."""
        differing = set(self._positions) | {
            i
            for outline in outlines
            for i, number in enumerate(outline.numbers)
            if not np.array_equal(number, self._constants[i].data, equal_nan=True)
        }
        if self._bounds.intersection(self._constants[i] for i in differing):
            return None
        return (
            self if len(differing) == len(self._positions) else Template(self._model, [*differing])
        )

    def constants_of(self, outlines: Sequence[Outline]) -> dict[str, NDArray[Any]]:
        """The lifted constants' values in each model, along a new leading axis."""
        return {
            placeholder.name: np.stack([outline.numbers[i] for outline in outlines])
            for i, placeholder in zip(self._positions, self.lifted.values(), strict=True)
        }

    @cached_property
    def loglik(self) -> Partial:
        """(point, responses and constants) -> the log-likelihood's terms."""
        return Opened(self._model, self.lifted, latent=[]).loglik

    @cached_property
    def _bounds(self) -> set[Any]:
        """Everything that may set the ends of a parameter's range."""
        snapshot = self._model.snapshot
        fixed = ("log", "logodds", "simplex", "ordered", "zerosum")
        return set(
            ancestors(
                snapshot.free[name]
                for name, transform in snapshot.transforms.items()
                if transform is not None and getattr(transform, "name", "") not in fixed
            )
        )


def _walk(named: dict[str, Any]) -> tuple[tuple[Any, ...], list[Any]]:
    """A hashable description of the graphs, and the constants whose values it leaves out."""
    numbers: dict[Any, int] = {}
    structure, constants = list[Any](), []

    def number(variable: Any) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            if not isinstance(variable, pt.TensorConstant):
                structure.append((variable.type, repr(getattr(variable, "data", None))))
            elif variable.dtype.startswith("float") or variable.data.size > MAX_SHAPE_LENGTH:
                structure.append((variable.type, None))
                constants.append(variable)
            else:
                structure.append((variable.type, variable.data.tobytes().hex()))
        return numbers[variable]

    for node in toposort(named.values()):
        structure.append((node.op, str([number(each) for each in node.inputs + node.outputs])))
    return (*structure, *map(number, named.values())), constants
