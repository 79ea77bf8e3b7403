"""What each side found, and whether two sides agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: A run compares some thousands of numbers, so a gap must be this many SEs to count.
ERRORS = 5


class Figure(NamedTuple):
    """Numbers, with their Monte Carlo error and the gap that their computation may leave."""

    value: Any
    mcse: Any = 0.0
    tolerance: Any = 0.0


@dataclass(frozen=True)
class Answer:
    figures: dict[str, Figure]
    #: Replicates, effective draws or whatever else the case counts.
    work: float = 1
    #: The time that the work took, if that is not the whole call's.
    seconds: float | None = None
    note: str = ""


def mean_of(values: NDArray) -> Figure:
    """Along the first axis, whose entries are independent."""
    return Figure(values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(len(values)))


def elements(draws: Any, names: Sequence[str]) -> NDArray:
    """Variables with axes (chain, draw, ...) as one array (element, chain, draw)."""
    parts = [np.asarray(draws[name]) for name in names]
    return np.moveaxis(np.concatenate([a.reshape(*a.shape[:2], -1) for a in parts], axis=2), 2, 0)


def of_replicates(replicates: Any) -> Answer:
    """From a row for each bootstrap replicate. One that failed is not counted as work."""
    replicates = np.asarray(replicates, float)
    replicates = replicates[np.isfinite(replicates).all(axis=1)]
    count, sd = len(replicates), replicates.std(axis=0, ddof=1)
    kurtosis = (((replicates - replicates.mean(axis=0)) / sd) ** 4).mean(axis=0)
    spread = Figure(np.log(sd), np.sqrt((np.maximum(kurtosis, 3) - 1) / (4 * count)))
    return Answer({"mean": mean_of(replicates), "log SE": spread}, count)


def of_chains(draws: NDArray, seconds: float | None = None) -> Answer:
    """From (element, chain, draw). The work is the worst element's bulk ESS."""
    from arviz_stats.base import array_stats

    figures = {
        name: Figure(statistic(draws, axis=(1, 2)), array_stats.mcse(draws, method=name))
        for name, statistic in (("mean", np.mean), ("sd", np.std))
    }
    return Answer(figures, float(array_stats.ess(draws).min()), seconds)


def of_maximum(estimate: Any, se: Any, loglik: float) -> Answer:
    se = np.asarray(se)
    figures = {"estimate": Figure(np.asarray(estimate), tolerance=1e-4 * se)}
    return Answer(figures | {"se": Figure(se, 0, 1e-4 * se), "loglik": Figure(loglik, 0, 1e-4)})


def pooled(answers: Sequence[Answer]) -> dict[str, Figure]:
    """The mean of runs with different seeds, which makes a sharper check than any one."""
    found = {}
    for name in answers[0].figures:
        parts = zip(*(answer.figures[name] for answer in answers), strict=True)
        values, mcses, tolerances = (np.array(part, float) for part in parts)
        mcse = np.sqrt((mcses**2).sum(axis=0)) / len(answers)
        found[name] = Figure(values.mean(axis=0), mcse, tolerances.max(axis=0))
    return found


def worst_gap(ours: dict[str, Figure], theirs: dict[str, Figure]) -> tuple[float, str]:
    """The largest gap as a share of that allowed, and its figure. Past 1, the two disagree."""
    gaps = [(np.inf, "no figures")] if not theirs else []
    for name, other in theirs.items():
        own = ours.get(name)
        if own is None or np.shape(own.value) != np.shape(other.value):
            return np.inf, name
        allowed = ERRORS * np.hypot(own.mcse, other.mcse) + np.fmax(own.tolerance, other.tolerance)
        gap = np.max(np.abs(own.value - other.value) / np.maximum(allowed, 1e-300))
        gaps.append((np.inf if np.isnan(gap) else float(gap), name))
    return max(gaps)
