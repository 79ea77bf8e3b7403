"""A sampler's draws, with their diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from numpy.typing import NDArray

from bayeswork.numerics.intervals import quantile_limits
from bayeswork.present import tables
from bayeswork.results.fit import Fit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PosteriorFit(Fit):
    """Draws from the posterior. `estimate` and `se` are its mean and standard deviation.

    "eti" is the equal-tailed interval. "hdi" is the shortest, which changes with the parameter's
    scale and is noisier. `summary()` also has a column for each of the `diagnostics`.
    """

    #: Computes `diagnostics`, which for a Deterministic with many rows is slow and rarely wanted.
    diagnose: Callable[[], dict[str, xr.Dataset]]
    #: How each variable was updated.
    steps: dict[str, str]
    #: How many NUTS transitions diverged. Any at all may mean that a region was missed.
    divergences: int = 0
    #: For Gibbs, the variables of each step, in the order of the sweep.
    blocks: list[list[str]] = field(default_factory=list)
    #: Time spent on warm-up and draws, and before them on reading, checking and compiling.
    seconds: float = np.nan
    compile_seconds: float = np.nan

    INTERVALS = ("eti", "hdi")

    @cached_property
    def diagnostics(self) -> dict[str, xr.Dataset]:
        """ArviZ's measures of how far the chains can be trusted.

        `mcse_mean` is the mean's Monte Carlo error. `ess_bulk` and `ess_tail` count effective
        draws, for the centre and the limits, and should pass 400. `r_hat` compares the chains, and
        should be at most 1.01.
        """
        return self.diagnose()

    def headline(self) -> str:
        sizes = self.tree["posterior"].sizes
        return (
            f"{tables.TITLES[self.method]}: {sizes['chain']} chains of {sizes['draw']} draws; "
            "posterior mean, SD and equal-tailed intervals"
        )

    def _limits(self, name: str, prob: float, method: str) -> NDArray[np.float64]:
        if method == "hdi":
            return np.asarray(array_stats.hdi(self._draws(name), prob))
        return quantile_limits(self._draws(name), prob)

    def _more_columns(self) -> dict[str, xr.Dataset]:
        return self.diagnostics
