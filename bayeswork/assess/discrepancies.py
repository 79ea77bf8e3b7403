"""The statistics by which data are compared with their replicates, chosen to suit the response."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswork.numerics.batching import Floats

type Statistics = Callable[[Floats], dict[str, Floats]]

#: These measure a distance from the model, so only a large value is a misfit.
ONE_SIDED = ("miscalibration", "unevenness of spread", "residual correlation")
#: How the names begin of the statistics that need each row's expected value.
OF_RESIDUALS = ("residual", "unevenness", "miscalibration", "dispersion")
GROUPS, MAX_COLUMNS = 5, 100


def response_kind(family: str, y: NDArray[Any], pilot: NDArray[Any]) -> str:
    """One of continuous, binary, categorical and count. `pilot` holds some replicates."""
    if y.dtype.kind == "f":
        return "continuous"
    if family in ("Bernoulli", "Categorical", "Binomial") and max(y.max(), pilot.max()) <= 1:
        return "binary"
    return "categorical" if family == "Categorical" else "count"


def statistics_for(kind: str, y: NDArray[Any], pilot: NDArray[Any]) -> Statistics:
    """A function from data sets, one a row, to their statistics.

    A regression reproduces the mean and spread of its response almost by construction, so the
    telling statistics are those of the residuals. The `pilot` replicates give each observation's
    expected value and spread, for any family.
    """
    expected, spread = pilot.mean(axis=0), pilot.std(axis=0)
    # A rare event may never occur in the pilot, and its residual must still be finite.
    spread = np.maximum(spread, 1e-300 if kind == "continuous" else len(pilot) ** -0.5)
    groups = np.array_split(np.argsort(expected), GROUPS)
    levels = range(max(y.max(), pilot.max()) + 1 if kind == "categorical" else 0)
    several = y.size >= 4 * GROUPS

    def miscalibration(residuals: Floats) -> Floats:
        """Hosmer and Lemeshow's idea: the residuals of like-fitted rows should sum to about 0."""
        return np.sum([residuals[:, g].sum(axis=1) ** 2 / len(g) for g in groups], axis=0)

    def correlations(data: Floats) -> Floats:
        """Between each pair of a multivariate response's columns."""
        table = ((data - expected) / spread).reshape(len(data), *y.shape)
        table = table - table.mean(axis=1, keepdims=True)
        table /= np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-300)
        return np.asarray((table.mT @ table)[:, *np.triu_indices(y.shape[1], 1)])

    is_table = y.ndim == 2 and 1 < y.shape[1] < min(len(y), MAX_COLUMNS)
    usual = correlations(pilot).mean(axis=0) if is_table else 0

    @cache
    def fifths(level: int) -> tuple[Floats, list[Any]]:
        chances = (pilot == level).mean(axis=0)
        return chances, np.array_split(np.argsort(chances), GROUPS)

    def by_level(data: Floats) -> Floats:
        """Pearson's statistic for each level, within the fifths of its predicted chance."""
        return np.sum(
            [
                ((data[:, g] == level).sum(axis=1) - chances[g].sum()) ** 2 / (chances[g].sum() + 1)
                for level in levels
                for chances, parts in [fifths(level)]
                for g in parts
            ],
            axis=0,
        )

    def statistics(data: Floats) -> dict[str, Floats]:
        if kind == "categorical":
            found = {f"share at level {level}": (data == level).mean(axis=1) for level in levels}
            return found | ({"miscalibration": by_level(data)} if several else {})
        residuals = (data - expected) / spread
        squares = residuals * residuals
        found = {"mean": data.mean(axis=1)}
        if kind == "continuous" and y.size > 2:
            centred = residuals - residuals.mean(axis=1, keepdims=True)
            powers = centred * centred
            variance = powers.mean(axis=1)
            found |= {
                "SD": data.std(axis=1, ddof=1),
                "minimum": data.min(axis=1),
                "maximum": data.max(axis=1),
                "residual skewness": (powers * centred).mean(axis=1) / variance**1.5,
                "residual kurtosis": (powers * powers).mean(axis=1) / variance**2,
            }
            if several:
                variances = [squares[:, group].mean(axis=1) for group in groups]
                found["unevenness of spread"] = np.log(variances).std(axis=0)
        if kind == "count" and y.size > 1:
            found |= {
                "variance": data.var(axis=1, ddof=1),
                "zeros": (data == 0).sum(axis=1).astype(float),
                "maximum": data.max(axis=1),
                "dispersion": squares.mean(axis=1),
            }
        if is_table:
            found["residual correlation"] = abs(correlations(data) - usual).max(axis=1)
        if several:
            found["miscalibration"] = miscalibration(residuals)
        return found

    return statistics
