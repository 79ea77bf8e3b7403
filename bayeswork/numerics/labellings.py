"""Finds which terms depend on which labels, by trying labellings that would show it.

An even mix of values is not enough. Whether any member of a pool is positive hardly ever turns on
one of them then, and nor does whether all are, so the labellings also lean to either end.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import cycle, islice

import numpy as np

from bayeswork.errors import ModelError
from bayeswork.numerics.batching import Floats, Indices
from bayeswork.numerics.sparsity import Groups, Probe, find_groups

# The share of labels that are put at their lowest value (if negative) or their highest.
LEANS = (0, -1, 1, -0.5, 0.5, -0.8, 0.8)
# The fewest and the most labellings that test the groups, and how many labels they should hold.
TRIALS, MAX_PROBED = (14, 210), 20_000
# How many values all the labels are set to together.
UNANIMOUS = 8


def labellings(lowest: Indices, levels: Indices, rng: np.random.Generator) -> Iterator[Indices]:
    """Label `i` takes the `levels[i]` values from `lowest[i]` up."""
    for lean in cycle(LEANS):
        is_at_end = rng.random(len(lowest)) < abs(lean)
        yield lowest + np.where(is_at_end, (levels - 1) * (lean > 0), rng.integers(levels))


def groups_of_labels(
    terms: Callable[[Floats], Floats], lowest: Indices, levels: Indices, most_tried: int
) -> Groups:
    """`find_groups`, trying up to `most_tried` other values of each label."""
    rng, highest = np.random.default_rng(0), max(int(levels.max()) - 1, 1)
    bases = labellings(lowest, levels, rng)

    def probe(base: Indices, *shifts: int | Indices) -> Probe:
        moved = [(base - lowest + shift) % levels + lowest for shift in shifts]
        return base.astype(float), [each.astype(float) for each in moved]

    def at_random(count: int) -> list[Probe]:
        shifts = 1 + rng.integers(np.maximum(levels - 1, 1), size=(count, len(levels)))
        shifts[::2] *= rng.integers(2, size=shifts[::2].shape)  # two moves may cancel, as in a == b
        return list(map(probe, islice(bases, count), shifts, strict=True))

    probes = [probe(next(bases), *np.unique(np.linspace(1, highest, most_tried).round()))]
    for value in np.unique(np.linspace(0, highest, UNANIMOUS).round()):
        probes.append(probe(lowest + np.minimum(value, levels - 1), 1))
    affordable = MAX_PROBED // len(levels)
    with suppress(ModelError):
        return find_groups(terms, probes, at_random(int(np.clip(affordable, *TRIALS))))
    # Some dependence shows only at a few labellings, as when two of a pool must be positive.
    count = int(np.clip(4 * affordable, *TRIALS))
    return find_groups(terms, probes + at_random(count), at_random(count))
