"""What every method's answer has, and can do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayeswork.errors import Finding, listed
from bayeswork.forecaster import Forecaster
from bayeswork.numerics.intervals import tails
from bayeswork.prediction import Prediction, predict
from bayeswork.present import tables
from bayeswork.present.display import Displayed, Page
from bayeswork.source import Source


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Displayed):
    """One method's answer for one model."""

    #: Which method made it, such as "mle" or "nuts".
    method: str
    #: Under the model's own names, dims and coords, on the natural scale. NaN where undefined.
    estimate: xr.Dataset
    se: xr.Dataset
    #: For ArviZ: the draws in `posterior`, whatever the method, and `observed_data`.
    tree: xr.DataTree
    #: What to know before trusting it.
    findings: list[Finding]
    #: What counts as one observation, in words.
    unit: str
    source: Source

    #: The kinds of interval on offer; the first is the default.
    INTERVALS: ClassVar[tuple[str, ...]]

    def interval(self, prob: float = 0.95, method: str | None = None) -> xr.Dataset:
        """Limits that hold `prob`, along the dim `ci_bound`. A limit that is undefined is NaN.

        `method` is one of the fit's `INTERVALS`; by default, the first.
        """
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
        """The mean response and a new observation at each row of `data`, with their `prob` bands.

        `data` is a dict or DataFrame of new values for the model's `pm.Data`, or the same model
        built at other inputs; by default, the original rows. `response` picks one of several
        observed variables. With `groups="new"`, the mean is a typical group's, and the new
        observation comes from a group not yet seen.
        """
        tails(prob)
        rng = np.random.default_rng(random_seed)
        data = self.source.question(data, groups)
        forecaster = Forecaster(self.source.model, data, response, groups, rng, self.source.rivals)
        return predict(self.source, self.method, forecaster, prob)

    def plot(self, var_names: Sequence[str] | None = None, **options: Any) -> Any:
        """ArviZ's density plot of the draws of `var_names`. Returns its `PlotCollection`.

        `kind="forest"` draws the intervals alone. Other options are those of `Analysis.plot`.
        """
        from bayeswork.present import plots  # matplotlib is slow to import

        draws = self._to_plot(self.tree["posterior"].to_dataset())
        trees = {self.method: xr.DataTree.from_dict({"posterior": draws})}
        return plots.overlay(trees, var_names=var_names, **options)

    def headline(self) -> str:
        """One line on how the fit was made."""
        raise NotImplementedError

    def _page(self) -> Page:
        return Page([(self.headline(), tables.formatted_summary(self.summary()))], self.findings)

    def _limits(self, name: str, prob: float, method: str) -> NDArray[np.float64]:
        raise NotImplementedError

    def _to_plot(self, draws: xr.Dataset) -> xr.Dataset:
        return draws

    def _more_columns(self) -> dict[str, xr.Dataset]:
        return {}

    def _draws(self, name: str) -> NDArray[np.float64]:
        """One variable's draws, on the last axis."""
        values = self.tree["posterior"][name].to_numpy().astype(float)
        return np.moveaxis(np.concatenate(values), 0, -1)
