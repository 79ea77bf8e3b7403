"""A maximum likelihood fit: its three intervals, its profiles and its criteria."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from bayeswork.numerics.batching import Floats
from bayeswork.numerics.information import penalty
from bayeswork.numerics.intervals import from_link, link_slope, to_link, wald_limits
from bayeswork.results.fit import Fit


class LikelihoodExtras(Protocol):
    """What a likelihood fit computes only on request. `AroundMaximum` does the work."""

    def sandwich_se(self, cluster: ArrayLike | None) -> xr.Dataset: ...
    def profile_limits(self, prob: float) -> xr.Dataset: ...
    def profiles(self) -> pd.DataFrame: ...
    def effects(self) -> xr.Dataset: ...
    def responsibilities(self) -> xr.DataArray: ...


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LikelihoodFit(Fit):
    """A maximum likelihood fit. Its tree holds draws from the normal approximation."""

    #: The highest log-likelihood, with all its constants.
    loglik: float
    #: The number of free dimensions, leaving out latent variables.
    k: int
    #: The number of observed rows.
    n: int
    #: The covariance of the free variables' elements, on the natural scale.
    cov: pd.DataFrame
    #: The ends of each quantity's range, along the dim `ci_bound`.
    support: xr.Dataset

    #: How each latent variable was integrated out.
    integrated: dict[str, str]
    #: For EM, the log-likelihood at the start and after each iteration.
    path: NDArray[np.float64] | None
    around: LikelihoodExtras
    _profiles: dict[float, xr.Dataset] = field(default_factory=dict, init=False)

    INTERVALS = ("wald", "profile", "sandwich")

    def interval(
        self, prob: float = 0.95, method: str | None = None, *, cluster: ArrayLike | None = None
    ) -> xr.Dataset:
        """Limits that hold `prob`, along the dim `ci_bound`. A limit that is undefined is NaN.

        - "wald" trusts the model and a large sample. It is symmetric on the log or logit scale of a
          bounded quantity, so stays in its range.
        - "profile" follows the likelihood's own shape, so suits a skewed one or an edge.
        - "sandwich" holds when the model's variance is wrong, but is short in small samples. Given
          `cluster`, labels as for the bootstrap's `groups`, it also allows rows to be correlated
          within clusters; that wants about 30 clusters or more.
        """
        return Fit.interval(self._with_se_of(method, cluster), prob, method)

    def summary(
        self, prob: float = 0.95, method: str | None = None, *, cluster: ArrayLike | None = None
    ) -> pd.DataFrame:
        """A row for each element: `estimate`, `se`, and the interval's `lower` and `upper`.

        `se` is Wald's, except with `method="sandwich"`.
        """
        fit = self._with_se_of(method, cluster)
        return Fit.summary(fit, prob, "wald" if method == "sandwich" else method)

    def _with_se_of(self, method: str | None, cluster: ArrayLike | None) -> Self:
        if method != "sandwich" and cluster is not None:
            raise ValueError("cluster applies only to method='sandwich'.")
        return replace(self, se=self.around.sandwich_se(cluster)) if method == "sandwich" else self

    @cached_property
    def effects(self) -> xr.Dataset:
        """The latent variables' conditional modes, and the Deterministics that depend on them."""
        return self.around.effects()

    @cached_property
    def responsibilities(self) -> xr.DataArray:
        """For a mixture, the probability that each `unit` belongs to each `component`."""
        return self.around.responsibilities()

    def profile(self, var_names: Sequence[str] | str | None = None) -> pd.DataFrame:
        """Rows along each parameter's 99% interval.

        At each `value`, `profile` is twice the fall in the log-likelihood, with the other
        parameters fitted again. `quadratic` is what the standard error alone would predict.
        """
        return (self if var_names is None else self.with_variables(var_names)).around.profiles()

    def plot_profile(self, var_names: Sequence[str] | str | None = None, **options: Any) -> Any:
        """Each profile beside its quadratic approximation. Returns a matplotlib figure."""
        from bayeswork.present import plots  # matplotlib is slow to import

        return plots.profiles(self.profile(var_names), **options)

    @property
    def aic(self) -> float:
        """Deviance + 2k."""
        return self._criterion("aic")

    @property
    def aicc(self) -> float:
        """AIC with its small-sample correction; NaN unless n > k + 1."""
        return self._criterion("aicc")

    @property
    def bic(self) -> float:
        """Deviance + k log n."""
        return self._criterion("bic")

    def _criterion(self, name: str) -> float:
        return float(penalty(name, self.k, self.n) - 2 * self.loglik)

    def headline(self) -> str:
        latent = "".join(f"; {name} {how}" for name, how in self.integrated.items())
        by_em = "" if self.path is None else f" by {len(self.path) - 1} iterations of EM"
        return (
            f"Maximum likelihood{by_em}: log-likelihood {self.loglik:.2f}, k = {self.k}, "
            f"n = {self.n}, AIC {self.aic:.2f}{latent}; Wald intervals"
        )

    def _to_plot(self, draws: xr.Dataset) -> xr.Dataset:
        """Move each draw to Wald's quantile of its rank: a known curve needs no random bumps."""
        moved = {}
        for name, array in draws.items():
            values = array.to_numpy()
            levels = (values.argsort(axis=1).argsort(axis=1) + 0.5) / draws.sizes["draw"]
            parts = self.estimate[name], self.se[name], *self.support[name]
            exact = wald_quantiles(*(each.to_numpy() for each in parts), levels=levels)
            moved[name] = np.where(np.isfinite(exact + values), exact, values).astype(values.dtype)
        return draws.copy(data=moved)

    def _limits(self, name: str, prob: float, method: str) -> NDArray[np.float64]:
        if method == "profile":
            if prob not in self._profiles:
                self._profiles[prob] = self.around.profile_limits(prob)
            return np.moveaxis(self._profiles[prob][name].to_numpy(), 0, -1)
        lower, upper = self.support[name].to_numpy()
        estimate, se = self.estimate[name].to_numpy(), self.se[name].to_numpy()
        return wald_limits(estimate, se, np.asarray(lower), np.asarray(upper), prob)


def wald_quantiles(estimate: Floats, se: Floats, *ends: Floats, levels: Floats) -> Floats:
    """Of the distribution behind Wald's interval: normal on the link scale of the range's ends."""
    with np.errstate(all="ignore"):
        moves = se * link_slope(estimate, *ends) * ndtri(levels)
        return from_link(to_link(estimate, *ends) + moves, *ends)
