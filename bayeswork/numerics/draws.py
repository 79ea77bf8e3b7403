"""Counting and thinning draws: arrays, by name, that have the draw as their first axis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def count_of(draws: Mapping[str, NDArray[Any]]) -> int:
    """How many draws there are."""
    return len(next(iter(draws.values())))


def even_positions(available: int, count: int) -> NDArray[np.intp]:
    """`count` evenly spaced positions, which repeat if fewer are available."""
    return np.arange(count) * available // count


def evenly(draws: Mapping[str, NDArray[Any]], count: int) -> dict[str, NDArray[Any]]:
    """`count` of the draws, evenly spaced, and repeated if there are fewer."""
    chosen = even_positions(count_of(draws), count)
    return {name: values[chosen] for name, values in draws.items()}
