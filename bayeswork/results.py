"""What the methods return: labelled estimates, a tree for ArviZ, and findings."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self, cast

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from numpy.typing import ArrayLike, NDArray

from bayeswork.errors import Finding, UndefinedIntervalWarning, listed
from bayeswork.forecaster import Forecaster
from bayeswork.numerics import bootstrap_intervals
from bayeswork.numerics.information import penalty
from bayeswork.numerics.intervals import quantile_limits, tails, wald_limits
from bayeswork.prediction import Prediction, predict
from bayeswork.present import tables
from bayeswork.present.display import Displayed, Page
from bayeswork.source import Source


class Refinements(Protocol):
    """What a bootstrap computes only on request."""

    @property
    def acceleration(self) -> xr.Dataset: ...
    @property
    def pivots(self) -> tuple[xr.Dataset, xr.Dataset]: ...


class AroundMaximum(Protocol):
    """What a likelihood fit computes only on request."""

    def sandwich_se(self, cluster: ArrayLike | None) -> xr.Dataset: ...
    def profile_limits(self, prob: float) -> xr.Dataset: ...
    def profiles(self) -> pd.DataFrame: ...
    def effects(self) -> xr.Dataset: ...
    def responsibilities(self) -> xr.DataArray: ...


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Displayed):
    """One method's answer for one model.

    `estimate` and `se` use the model's own names, dims and coords, on the natural scale. `tree`
    holds draws in its `posterior` group, for ArviZ. `unit` is what counts as one observation.
    """

    method: str
    estimate: xr.Dataset
    se: xr.Dataset
    tree: xr.DataTree
    findings: list[Finding]
    unit: str
    source: Source

    #: The kinds of interval on offer; the first is the default.
    INTERVALS: ClassVar[tuple[str, ...]]

    def interval(self, prob: float = 0.95, method: str | None = None) -> xr.Dataset:
        """Interval limits, along the dim `ci_bound`. A limit that is undefined is NaN."""
        tails(prob)  # rejects a probability such as 95
        method = self.INTERVALS[0] if method is None else method
        if method not in self.INTERVALS:
            raise ValueError(
                f"The {self.method} fit has no {method!r} interval. "
                f"It offers {listed(map(repr, self.INTERVALS))}."
            )
        limits = {
            name: ((*estimate.dims, "ci_bound"), self._limits(str(name), prob, method))
            for name, estimate in self.estimate.items()
        }
        return xr.Dataset(limits, coords={**self.estimate.coords, "ci_bound": ["lower", "upper"]})

    def summary(self, prob: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """A row for each element: `estimate`, `se`, and the interval's `lower` and `upper`."""
        interval = self.interval(prob, method)
        limits = {side: interval.sel(ci_bound=side, drop=True) for side in ("lower", "upper")}
        columns = {"estimate": self.estimate, "se": self.se, **limits, **self._more_columns()}
        return tables.element_table(columns)

    def with_variables(self, var_names: Sequence[str] | str) -> Self:
        """The same fit for other variables, such as a Deterministic with a value for each row."""
        return cast(Self, self.source.describe(self.source.model.quantities(var_names)))

    def predict(
        self,
        data: Any = None,
        *,
        prob: float = 0.95,
        response: str | None = None,
        groups: str = "same",
        random_seed: Any = None,
    ) -> Prediction:
        """The mean response and a new observation at each row of `data`, with their bands.

        `data` is a dict or DataFrame of new values for the model's `pm.Data`, or the same model
        built at other inputs; by default, the original rows. With `groups="new"`, the mean is a
        typical group's, and the new observation comes from a group not yet seen.
        """
        tails(prob)
        rng = np.random.default_rng(random_seed)
        data = self.source.question(data, groups)
        forecaster = Forecaster(self.source.model, data, response, groups, rng, self.source.rivals)
        return predict(self.source, self.method, forecaster, prob)

    def plot(self, var_names: Sequence[str] | None = None, **options: Any) -> Any:
        """ArviZ's density plot of the draws. Returns its `PlotCollection`."""
        from bayeswork.present import plots  # matplotlib is slow to import

        return plots.overlay({self.method: self.tree}, var_names=var_names, **options)

    def headline(self) -> str:
        """One line on how the fit was made."""
        raise NotImplementedError

    def _page(self) -> Page:
        return Page([(self.headline(), tables.formatted_summary(self.summary()))], self.findings)

    def _limits(self, name: str, prob: float, method: str) -> NDArray[np.float64]:
        raise NotImplementedError

    def _more_columns(self) -> dict[str, xr.Dataset]:
        return {}

    def _draws(self, name: str) -> NDArray[np.float64]:
        """One variable's draws, on the last axis."""
        values = self.tree["posterior"][name].to_numpy().astype(float)
        return np.moveaxis(np.concatenate(values), 0, -1)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LikelihoodFit(Fit):
    """A maximum likelihood fit. Its tree holds draws from the normal approximation."""

    loglik: float
    k: int
    n: int
    #: The covariance of the free variables' elements, on the natural scale.
    cov: pd.DataFrame
    #: The ends of each quantity's range, along the dim `ci_bound`.
    support: xr.Dataset

    #: How each latent variable was integrated out.
    integrated: dict[str, str]
    #: For EM, the log-likelihood at the start and after each iteration.
    path: NDArray[np.float64] | None
    around: AroundMaximum
    _profiles: dict[float, xr.Dataset] = field(default_factory=dict, init=False)

    INTERVALS = ("wald", "profile", "sandwich")

    def interval(
        self, prob: float = 0.95, method: str | None = None, *, cluster: ArrayLike | None = None
    ) -> xr.Dataset:
        """Interval limits, along the dim `ci_bound`. A limit that is undefined is NaN.

        "wald" trusts the model and a large sample. "profile" follows the likelihood's own shape.
        "sandwich" holds when the model's variance is wrong and, given a `cluster` label for each
        row, when rows are correlated within clusters.
        """
        return Fit.interval(self._with_errors(method, cluster), prob, method)

    def summary(
        self, prob: float = 0.95, method: str | None = None, *, cluster: ArrayLike | None = None
    ) -> pd.DataFrame:
        """A row for each element. With `method="sandwich"`, `se` is the sandwich's too."""
        fit = self._with_errors(method, cluster)
        return Fit.summary(fit, prob, "wald" if method == "sandwich" else method)

    def _with_errors(self, method: str | None, cluster: ArrayLike | None) -> Self:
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
        """The `profile` deviance at each `value` of each parameter, and its `quadratic`."""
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

    def _limits(self, name: str, prob: float, method: str) -> NDArray[np.float64]:
        if method == "profile":
            if prob not in self._profiles:
                self._profiles[prob] = self.around.profile_limits(prob)
            return np.moveaxis(self._profiles[prob][name].to_numpy(), 0, -1)
        lower, upper = self.support[name].to_numpy()
        estimate, se = self.estimate[name].to_numpy(), self.se[name].to_numpy()
        return wald_limits(estimate, se, np.asarray(lower), np.asarray(upper), prob)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BootstrapFit(Fit):
    """A bootstrap. `estimate` is the MLE. The tree holds the replicates, with NaN for any gaps."""

    kind: str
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
    refinements: Refinements

    INTERVALS: ClassVar[tuple[str, ...]] = ("percentile", "basic", "normal", "bca", "studentized")

    @property
    def failed(self) -> int:
        """How many of the `draws` replicates had no whole estimate."""
        return sum(self.failures.values())

    def mcse(self, prob: float = 0.95, method: str | None = None) -> xr.Dataset:
        """The Monte Carlo error of each limit of `interval`. Four times the draws halve it."""
        limits, method = self.interval(prob, method), method or self.INTERVALS[0]
        errors = {name: self._with_errors(str(name), prob, method)[1] for name in limits}
        return limits.copy(data=errors)

    def summary(self, prob: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """Adds `bias`, and the limits' Monte Carlo errors `mcse_lower` and `mcse_upper`."""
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
        limits = self._with_errors(name, prob, method)[0]
        if (np.isnan(limits).any(axis=-1) & self.usable[name].to_numpy()).any():
            message = (
                f"The {method} interval of {name} is undefined: {WHY_UNDEFINED[method]}. "
                "Read the percentile interval."
            )
            if (finding := Finding("interval_undefined", (name,), message)) not in self.findings:
                self.findings.append(finding)
                warnings.warn(message, UndefinedIntervalWarning, stacklevel=2)
        return limits

    def _with_errors(self, name: str, prob: float, method: str) -> bootstrap_intervals.Limits:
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
        limits, errors = (
            np.where(is_fixed, estimate[..., None], limits),
            np.where(is_fixed, 0, errors),
        )
        usable = self.usable[name].to_numpy()[..., None]
        return np.where(usable, limits, np.nan), np.where(usable, errors, np.nan)


WHY_UNDEFINED = {
    "percentile": "the estimate is not a number",
    "basic": "the estimate is infinite",
    "normal": "some replicates are infinite",
    "bca": "leaving out any one unit changes nothing, as with a tied median, or leaves no "
    "estimate; or nearly every replicate lies on one side of the estimate",
    "studentized": "it needs a standard error in each replicate, and a kink or a step has none",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PosteriorFit(Fit):
    """Draws from the posterior. `estimate` and `se` are its mean and standard deviation."""

    #: Computes `diagnostics`, which for a Deterministic with many rows is slow and rarely wanted.
    diagnose: Callable[[], dict[str, xr.Dataset]]
    #: How each variable was updated.
    steps: dict[str, str]
    divergences: int = 0
    #: For Gibbs, the variables of each step, in the order of the sweep.
    blocks: list[list[str]] = field(default_factory=list)
    #: Time spent on warm-up and draws, and before them on reading, checking and compiling.
    seconds: float = np.nan
    compile_seconds: float = np.nan

    INTERVALS = ("eti", "hdi")

    @cached_property
    def diagnostics(self) -> dict[str, xr.Dataset]:
        """ArviZ's `mcse_mean`, `ess_bulk`, `ess_tail` and `r_hat`."""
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
