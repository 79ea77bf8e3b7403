"""A bootstrap's replicates, its five intervals, and their Monte Carlo errors."""

import warnings
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayeswork.errors import Finding, UndefinedIntervalWarning
from bayeswork.numerics import bootstrap_intervals
from bayeswork.present import tables
from bayeswork.present.display import Page
from bayeswork.results.fit import Fit

WHY_UNDEFINED = {
    "percentile": "the estimate is not a number",
    "basic": "the estimate is infinite",
    "normal": "some replicates are infinite",
    "bca": "leaving out any one unit changes nothing, as with a tied median, or leaves no "
    "estimate; or nearly every replicate lies on one side of the estimate",
    "studentized": "it needs a standard error in each replicate, and a kink or a step has none",
}


class BootstrapExtras(Protocol):
    """What a bootstrap computes only on request. `Refinements` does the work."""

    @property
    def acceleration(self) -> xr.Dataset: ...
    @property
    def pivots(self) -> tuple[xr.Dataset, xr.Dataset]: ...


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BootstrapFit(Fit):
    """A bootstrap. `estimate` is the MLE, and `se` the replicates' standard deviation.

    The tree holds the replicates, with NaN for any gaps. Of the intervals:

    - "percentile" takes the replicates' quantiles, and is always in the parameter's range.
    - "basic" reflects those about the estimate, and "normal" is the estimate, less its bias,
      ± z SE. Both can leave the range.
    - "bca" corrects the quantiles for bias and skew. It is the best general choice, but wants
      more draws.
    - "studentized" takes the quantiles of each replicate's t ratio. It is best for a location, and
      erratic in small samples.
    """

    #: How the replicates were made, such as "cases".
    kind: str
    #: How many were made, failures included.
    draws: int
    #: How many replicates had no whole estimate, by cause.
    failures: dict[str, int]
    #: How many replicates lack each quantity.
    missing: xr.Dataset
    #: Whether the replicates can stand for each quantity's sampling distribution.
    usable: xr.Dataset
    #: The replicates' mean, less the estimate.
    bias: xr.Dataset
    #: Of several models, the one chosen on the data, and each one's share of the replicates.
    chosen: str | None
    wins: pd.Series | None
    refinements: BootstrapExtras

    INTERVALS: ClassVar[tuple[str, ...]] = ("percentile", "basic", "normal", "bca", "studentized")

    @property
    def failed(self) -> int:
        """How many of the `draws` replicates had no whole estimate."""
        return sum(self.failures.values())

    def mcse(self, prob: float = 0.95, method: str | None = None) -> xr.Dataset:
        """The Monte Carlo error of each limit of `interval`. Four times the draws halve it."""
        limits, method = self.interval(prob, method), method or self.INTERVALS[0]
        errors = {name: self._limits_and_errors(str(name), prob, method)[1] for name in limits}
        return limits.copy(data=errors)

    def summary(self, prob: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """The columns of `Fit.summary`, `bias`, and the limits' `mcse_lower` and `mcse_upper`."""
        errors = self.mcse(prob, method)
        more = {f"mcse_{side}": errors.sel(ci_bound=side, drop=True) for side in ("lower", "upper")}
        more = tables.element_table({"bias": self.bias, **more})
        return pd.concat([Fit.summary(self, prob, method), more], axis=1)

    def headline(self) -> str:
        choice = f", choosing the model in each ({self.chosen} on the data)" if self.chosen else ""
        return (
            f"{self.kind.capitalize()} bootstrap (unit: {self.unit}): {self.draws} replicates"
            f"{choice}, {self.failed} failed; percentile intervals"
        )

    def _page(self) -> Page:
        page = Fit._page(self)
        if self.wins is None:
            return page
        wins = pd.DataFrame({"share": tables.fixed(self.wins, 3)}, self.wins.index)
        return Page([*page.tables, ("How often each model was chosen", wins)], page.findings)

    def _limits(self, name: str, prob: float, method: str) -> NDArray[np.float64]:
        limits = self._limits_and_errors(name, prob, method)[0]
        if (np.isnan(limits).any(axis=-1) & self.usable[name].to_numpy()).any():
            message = (
                f"The {method} interval of {name} is undefined: {WHY_UNDEFINED[method]}. "
                "Read the percentile interval."
            )
            if (finding := Finding("interval_undefined", (name,), message)) not in self.findings:
                self.findings.append(finding)
                warnings.warn(message, UndefinedIntervalWarning, stacklevel=2)
        return limits

    def _limits_and_errors(self, name: str, prob: float, method: str) -> bootstrap_intervals.Limits:
        replicates, estimate = self._draws(name), self.estimate[name].to_numpy()
        with np.errstate(all="ignore"):
            if method == "percentile":
                limits, errors = bootstrap_intervals.percentile(replicates, prob)
            elif method == "bca":
                acceleration = self.refinements.acceleration[name].to_numpy()
                limits, errors = bootstrap_intervals.bca(replicates, estimate, acceleration, prob)
            elif method == "studentized":
                ratios, se = (each[name].to_numpy() for each in self.refinements.pivots)
                ratios = np.moveaxis(ratios, 0, -1)
                limits, errors = bootstrap_intervals.studentized(ratios, estimate, se, prob)
            else:
                limits, errors = getattr(bootstrap_intervals, method)(replicates, estimate, prob)
        is_fixed = (self.se[name].to_numpy() <= 1e-14 * np.abs(estimate))[..., None]
        limits = np.where(is_fixed, estimate[..., None], limits)
        errors = np.where(is_fixed, 0, errors)
        usable = self.usable[name].to_numpy()[..., None]
        return np.where(usable, limits, np.nan), np.where(usable, errors, np.nan)
