"""Which observations are not densities, and what is known of their censoring limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeswork.graph.families import distribution
from bayeswork.graph.snapshot import Snapshot
from bayeswork.numerics.batching import Floats, Mask


@dataclass(frozen=True)
class Limits:
    """A censored response, and each row's limits."""

    y: Floats
    lower: Floats
    upper: Floats

    def reached_by(self, data: Any) -> Mask:
        return np.asarray((data <= self.lower) | (data >= self.upper))

    @property
    def are_unknown(self) -> bool:
        """Whether only the censored rows have real upper limits, as in most survival data."""
        stopped = self.y >= self.upper
        beyond = self.upper[~stopped] > self.y.max()
        return bool(beyond.size and beyond.all() and stopped.any())

    def imputed(self, rng: np.random.Generator) -> Limits:
        """Draw each unknown limit from the censored rows' Kaplan-Meier law, beyond its event."""
        stopped = self.y >= self.upper
        times, counts = np.unique(self.y[stopped], return_counts=True)
        at_risk = self.y.size - np.searchsorted(np.sort(self.y, axis=None), times)
        surviving = np.append(1, np.cumprod(1 - counts / at_risk))
        level = surviving[np.searchsorted(times, self.y, "right")] * rng.random(self.y.shape)
        first_below = np.searchsorted(-surviving[1:], -level)
        drawn = np.append(times, np.inf)[
            np.maximum(first_below, np.searchsorted(times, self.y, "right"))
        ]
        return Limits(self.y, self.lower, np.where(stopped, self.upper, drawn))


def limits_of(snapshot: Snapshot, name: str) -> Limits | None:
    """None unless the response is censored at fixed limits."""
    if snapshot.family(name) != "Censored":
        return None
    ends = distribution(snapshot, name).owner.inputs[1:3]
    if snapshot.uses(ends):
        return None
    y = snapshot.responses[name]
    lower, upper = (np.broadcast_to(snapshot.at_start(end), y.shape) for end in ends)
    return Limits(y, lower, upper)


def is_probability(snapshot: Snapshot, name: str) -> Mask:
    """For each observed value, whether its likelihood is a probability and not a density."""
    y = snapshot.responses[name]
    if y.dtype.kind != "f":
        return np.ones(y.shape, bool)
    if limits := limits_of(snapshot, name):
        return limits.reached_by(y)
    return np.asarray((y == 0) & ("Hurdle" in snapshot.family(name)))
