"""The result of a predictive check: the data's statistics beside those of their replicates."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from bayeswork.assess.discrepancies import ONE_SIDED
from bayeswork.assess.pointwise import log_likelihood_group
from bayeswork.errors import Finding, ModelError, listed
from bayeswork.present import tables
from bayeswork.present.display import Displayed, Page
from bayeswork.results import Fit

# With eight statistics, a right model raises an alarm in fewer than one check in ten.
ALARM = 0.005


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PredictiveCheck(Displayed):
    """Statistics of the data beside the same statistics of replicated data.

    `tree` has `observed_data`, and as many replicates in `posterior_predictive` as fit in 64 MB.
    """

    #: "posterior", "bootstrap", "plug-in" or "prior": where the parameters came from.
    kind: str
    #: For a hierarchy, whether the replicates are of the "same" groups or of "new" ones.
    groups: str | None
    #: The data and the replicates, for ArviZ.
    tree: xr.DataTree
    #: Each observed variable's type: "continuous", "count", "binary" or "categorical".
    responses: dict[str, str]
    #: The statistics of the data, indexed by (variable, statistic).
    observed: pd.Series
    #: The same statistics as columns, with a row for each replicate.
    replicated: pd.DataFrame
    #: Columns for the statistics that depend on the parameters: the data's value at each draw.
    realised: pd.DataFrame
    #: The posterior, which LOO-PIT needs.
    fit: Fit | None

    def summary(self) -> pd.DataFrame:
        """A row for each variable and statistic.

        `observed` is the data's value, and `lower` and `upper` hold 95% of the replicates.
        `p_greater_equal` is the share of replicates at or above the data, and `p_greater` the share
        strictly above: the two differ when there are ties. A share near 0 or 1 is a misfit. `mcse`
        is the shares' Monte Carlo error.
        """
        gaps = self.replicated - self.observed
        for column, values in self.realised.items():
            gaps[column] = self.replicated[column] - values
        tied = gaps.abs() <= 1e-12 * self.observed.abs()  # equal sums, added in another order
        count = gaps.count()
        above, ties = ((gaps > 0) & ~tied).sum() / count, tied.sum() / count
        share = (count * (above + ties) + 0.5) / (count + 1)  # so that 0 of 4000 has an error too
        columns = {
            "observed": self.observed,
            "lower": self.replicated.quantile(0.025),
            "upper": self.replicated.quantile(0.975),
            "p_greater_equal": above + ties,
            "p_greater": above,
            "mcse": (share * (1 - share) / count) ** 0.5,
        }
        return pd.DataFrame(columns)

    @property
    def findings(self) -> list[Finding]:
        """One for each observed variable that the model fails to reproduce."""
        table = self.summary()
        two_sided = ~table.index.get_level_values("statistic").isin(ONE_SIDED)
        high = table["p_greater_equal"] < ALARM
        low = (1 - table["p_greater"] < ALARM) & two_sided
        findings = []
        for name, rows in table[high | low].groupby(level="variable", sort=False):
            details = listed(
                f"{row.Index[1]} ({row.observed:.3g}, where 95% of replicates lie between "
                f"{row.lower:.3g} and {row.upper:.3g})"
                for row in rows.itertuples()
            )
            message = (
                f"The model does not reproduce these features of {name}: {details}. Intervals "
                "that trust the model may mislead; the cases bootstrap leans on it least."
            )
            if self.kind == "prior":
                message = f"The priors all but rule out these features of {name}: {details}."
            elif self.groups == "new":
                message = f"For new groups: {message[0].lower()}{message[1:]}"
            code = "prior_data_conflict" if self.kind == "prior" else "predictive_misfit"
            findings.append(Finding(code, (str(name),), message))
        return findings

    def plot(self, var_name: str | None = None, **options: Any) -> Any:
        """ArviZ's plot of data against replicates, of the type that suits the response.

        `kind="statistics"` draws each statistic's histogram instead, and `kind="loo_pit"` where
        each row falls in its leave-one-out predictive distribution, which should be uniform.
        """
        from bayeswork.present import plots  # matplotlib is slow to import

        name = next(iter(self.responses)) if var_name is None else var_name
        if name not in self.responses:
            raise ValueError(f"var_name must be one of {listed(self.responses)}; got {name!r}.")
        if options.get("kind") == "statistics":
            del options["kind"]
            replicated, observed = self.replicated.copy(), self.observed.copy()
            for column, values in self.realised.items():  # shown as replicate minus data
                replicated[column], observed[column] = replicated[column] - values, 0
            return plots.statistics(replicated, observed, **options)
        if options.get("kind") == "loo_pit":
            del options["kind"]
            return plots.loo_pit(self._for_loo(), name, **options)
        return plots.predictive(self.tree, name, self.responses[name], **options)

    def headline(self) -> str:
        """One line on how the check was made."""
        return f"{self.title} predictive check, {len(self.replicated)} replicates"

    @property
    def title(self) -> str:
        """Its kind, and for a hierarchy its groups."""
        return self.kind.capitalize() + (f" ({self.groups} groups)" if self.groups else "")

    def _for_loo(self) -> xr.DataTree:
        replicates = self.tree["posterior_predictive"].to_dataset()
        if self.fit is None or self.groups == "new":
            raise ModelError("LOO-PIT needs a posterior predictive check, of the same groups.")
        posterior, loglik = self.fit.tree["posterior"].to_dataset(), log_likelihood_group(self.fit)
        if loglik is None or any(
            posterior.sizes[d] != replicates.sizes[d] for d in ("chain", "draw")
        ):
            raise ModelError(
                "LOO-PIT needs one replicate for each draw, and at most 8 million values in all. "
                "Leave the check's draws at its default, or sample fewer draws."
            )
        if {n: a.dims for n, a in loglik.items()} != {n: a.dims for n, a in replicates.items()}:
            raise ModelError("LOO-PIT needs a likelihood term for each observed number.")
        groups = {"posterior": posterior, "log_likelihood": loglik}
        return xr.DataTree.from_dict(self.tree.to_dict() | groups)

    def _page(self) -> Page:
        return Page([(self.headline(), tables.formatted_check(self.summary()))], self.findings)


@dataclass(frozen=True, repr=False, eq=False)
class PredictiveChecks(Displayed):
    """Several checks of one model, by kind. `checks["plug-in"]` is one of them."""

    checks: dict[str, PredictiveCheck]
    #: Each check's own, and the reasons for those that could not be made.
    findings: list[Finding]

    def __getitem__(self, kind: str) -> PredictiveCheck:
        return self.checks[kind]

    def summary(self) -> pd.DataFrame:
        """The checks' summaries, with a row for each statistic and kind."""
        table = pd.concat({k: each.summary() for k, each in self.checks.items()}, names=["kind"])
        return table.reorder_levels([1, 2, 0]).sort_index(level=[0, 1], sort_remaining=False)

    def plot(self, var_name: str | None = None, **options: Any) -> Any:
        """Each check's plot, one above another. Returns the matplotlib figure."""
        from bayeswork.present import canvas  # matplotlib is slow to import

        height = 3.2 * len(self.checks)
        figure = canvas.sized(options.pop("figure", None), height)
        parts = figure.subfigures(len(self.checks), squeeze=False)[:, 0]
        for part, check in zip(parts, self.checks.values(), strict=True):
            check.plot(var_name, figure=part, **options)
            part.supylabel(check.title, fontsize=10)
        return figure

    def _page(self) -> Page:
        shares = self.summary()["p_greater_equal"].unstack("kind")[list(self.checks)]
        labels = pd.Index(
            [f"{statistic} of {name}" for name, statistic in shares.index], name="statistic"
        )
        text = pd.DataFrame({kind: tables.fixed(p, 3) for kind, p in shares.items()}, labels)
        return Page([("The share of replicates at or above the data", text)], self.findings)
