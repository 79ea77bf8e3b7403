"""Holds a nest of small arrays as one, since passing each to compiled code has a fixed cost."""

import math
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

type Shapes = tuple[tuple[str, tuple[int, ...]], ...]


def unflattened(shapes: Shapes, flat: Any) -> dict[str, Any]:
    """Cut a vector into named arrays."""
    values, first = {}, 0
    for name, shape in shapes:
        values[name] = flat[first : first + math.prod(shape)].reshape(shape)
        first += math.prod(shape)
    return values


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """The last axis of `numbers` holds the leaves end to end. Floats hold integers exactly."""

    numbers: Any
    #: The nest's structure, and each leaf's shape and type.
    layout: tuple[Any, tuple[Any, ...]] = field(metadata={"static": True})

    @classmethod
    def of(cls, nest: Any, leading: int = 0) -> Self:
        """Every leaf's first `leading` axes are alike, and are kept."""
        leaves, structure = jax.tree.flatten(nest)
        xp: Any = jnp if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves) else np
        leaves = [xp.asarray(leaf) for leaf in leaves]
        flat = [leaf.reshape(*leaf.shape[:leading], -1) for leaf in leaves]
        types = tuple((leaf.shape[leading:], leaf.dtype) for leaf in leaves)
        return cls(xp.concatenate(flat, axis=-1, dtype=float), (structure, types))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.numbers[index], self.layout)

    def unpacked(self) -> Any:
        """The nest. Any leading axes of `numbers` lead in every leaf."""
        (structure, leaves), leading = self.layout, self.numbers.shape[:-1]
        cuts = [0, *accumulate(math.prod(shape) for shape, _ in leaves)]
        return structure.unflatten(
            self.numbers[..., first:last].reshape(leading + shape).astype(dtype)
            for first, last, (shape, dtype) in zip(cuts, cuts[1:], leaves, strict=False)
        )
