"""The range and the outline of draws that may be heavy-tailed, infinite, discrete or constant.

ArviZ's density of such draws is blank, or is one spike beside an empty axis.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from numpy.typing import NDArray

type Floats = NDArray[np.float64]

GRID, BINS = 256, 30
#: Draws whose distinct values are never closer than 1/100 of their range are drawn as bars.
MAX_BARS = 100


def window(samples: Iterable[Floats]) -> tuple[float, float]:
    """Axis limits that hold the bulk of every sample, leaving out far outliers."""
    ends = []
    for draws in samples:
        if (finite := draws[np.isfinite(draws)]).size:
            lower, upper = np.quantile(finite, [0.025, 0.975])
            reach = 0.75 * (upper - lower) or np.inf
            ends += [max(lower - reach, finite.min()), min(upper + reach, finite.max())]
    low, high = min(ends, default=0.0), max(ends, default=0.0)
    margin = (abs(low) / 10 or 1.0) if _constant(low, high) else (high - low) / 25
    return low - margin, high + margin


def outlines(samples: Sequence[Floats], *, smooth: bool) -> tuple[Floats, tuple[float, float]]:
    """Each sample's density as a line, in an array (sample, x or y, point), and the axis limits.

    A constant is a spike as tall as the tallest density, and a sample with no finite draw is NaN.
    """
    low, high = window(samples)
    lines = np.full((len(samples), 2, max(GRID, 2 * MAX_BARS + 4)), np.nan)
    spikes = []
    for line, draws in zip(lines, samples, strict=True):
        shown = draws[(low <= draws) & (draws <= high)]
        if shown.size and _constant(shown.min(), shown.max()):
            spikes.append((line, shown[0]))
        elif shown.size:
            x, y = _density(shown, smooth)
            line[:, : len(x)] = x, y * shown.size / draws.size
    height = np.nanmax(lines[:, 1], initial=0) or 1.0
    for line, value in spikes:
        line[:, :2] = [value, value], [0, height]
    # The outermost bars reach beyond their values.
    return lines, (np.nanmin(lines[:, 0], initial=low), np.nanmax(lines[:, 0], initial=high))


def as_density(lines: Floats, like: xr.DataArray) -> xr.Dataset:
    """Lines as ArviZ's `plot_dist` takes them: one for each element of `like`."""
    dims = (*like.dims, "plot_axis", "kde_dim")
    coords = {**like.coords, "plot_axis": ["x", "y"]}
    return xr.Dataset({like.name: (dims, lines, {"kind": "kde"})}, coords)


def not_finite(samples: Mapping[str, Floats]) -> list[str]:
    """In words, the share of each named sample that no outline can show."""
    return [
        f"{name}: {100 * share:.3g}% {word}"
        for name, draws in samples.items()
        for word, test in (("infinite", np.isinf), ("undefined", np.isnan))
        if (share := test(draws).mean())
    ]


def _constant(low: float, high: float) -> bool:
    return bool(high - low <= 1e-12 * max(abs(low), abs(high)))


def _density(draws: Floats, smooth: bool) -> tuple[Floats, Floats]:
    low, span = draws.min(), np.ptp(draws)
    unit = (draws - low) / span
    # Rounding joins values that differ only by an optimiser's tolerance.
    gap = np.diff(np.unique(unit.round(5))).min()
    if smooth and gap < 1 / MAX_BARS:
        with warnings.catch_warnings(action="ignore"):  # it says when it changes bandwidth rule
            x, y, _ = array_stats.kde(unit, grid_len=GRID)
    else:
        edges = _edges(gap)
        x, y = edges.repeat(2), np.pad(np.histogram(unit, edges, density=True)[0].repeat(2), 1)
    return low + span * x, y / span


def _edges(gap: float) -> Floats:
    """Bins over [0, 1] that each hold equally many points of a lattice with this spacing."""
    steps = round(1 / gap)
    together = 1 if steps <= MAX_BARS else steps // BINS
    return (np.arange(0, steps + together + 1, together) - 0.5) / steps
