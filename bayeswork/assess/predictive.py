"""Predictive checks: do data simulated from the fit look like the data that were observed?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from bayeswork.assess.discrepancies import ONE_SIDED, response_kind, statistics_for
from bayeswork.assess.simulation import simulate
from bayeswork.errors import Finding, ModelError, listed
from bayeswork.graph.quantities import labelled
from bayeswork.methods.options import Potentials, Seed, require_count
from bayeswork.methods.posterior import as_fit
from bayeswork.methods.reporting import observed_data
from bayeswork.numerics.batching import Floats, Indices, in_threads
from bayeswork.present import tables
from bayeswork.present.display import Displayed, Page
from bayeswork.results import Fit

# Replicates are simulated this many values at a time, and the tree keeps this many.
BLOCK_CELLS, KEPT_CELLS = 2**20, 2**23
# With eight statistics, a right model raises an alarm in fewer than one check in ten.
ALARM = 0.005


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PredictiveCheck(Displayed):
    """Statistics of the data beside the same statistics of replicated data.

    `tree` has `observed_data`, and as many replicates in `posterior_predictive` as fit in 64 MB.
    """

    #: "posterior", "bootstrap" or "plug-in": where the replicates' parameters came from.
    kind: str
    tree: xr.DataTree
    #: Each observed variable's type: "continuous", "count", "binary" or "categorical".
    responses: dict[str, str]
    #: The statistics of the data, indexed by (variable, statistic).
    observed: pd.Series
    #: The same statistics as columns, with a row for each replicate.
    replicated: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """A row for each statistic.

        `lower` and `upper` hold 95% of the replicates. `p_greater_equal` is the share of
        replicates at or above the observed value, and `p_greater` the share strictly above: the
        two differ when there are ties. `mcse` is the Monte Carlo error of those shares.
        """
        gaps = self.replicated - self.observed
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
            findings.append(Finding("predictive_misfit", (str(name),), message))
        return findings

    def plot(self, var_name: str | None = None, **options: Any) -> Any:
        """ArviZ's plot of data against replicates, of the type that suits the response."""
        from bayeswork.present import plots  # matplotlib is slow to import

        name = next(iter(self.responses)) if var_name is None else var_name
        if name not in self.responses:
            raise ValueError(f"var_name must be one of {listed(self.responses)}; got {name!r}.")
        return plots.predictive(self.tree, name, self.responses[name], **options)

    def headline(self) -> str:
        """One line on how the check was made."""
        return f"{self.kind.capitalize()} predictive check, {len(self.replicated)} replicates"

    def _page(self) -> Page:
        return Page([(self.headline(), tables.formatted_check(self.summary()))], self.findings)


def check(
    fit: Fit | xr.DataTree,
    *,
    model: pm.Model | None = None,
    draws: int | None = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
) -> PredictiveCheck:
    """Simulate data sets from a fit, and compare their statistics with the data's.

    The parameters come from the posterior, from the bootstrap's replicates, or (for an MLE) are
    plugged in. A tree from `pm.sample` is accepted with its `model`. By default each draw makes
    one data set, thinned to as few as 1,000 for large data.
    """
    fit = as_fit(fit, model, potentials)
    source, responses = fit.source, fit.source.model.responses
    if source.is_weighted:
        raise ModelError("A predictive check needs a row for each individual, not weights.")
    available = len(next(iter(source.draws.values())))
    source.model.likelihood_rows()  # refuses a model with no likelihood, or with an unknown one
    size = sum(y.size for y in responses.values()) or 1
    if draws is None:
        draws = min(available if available > 1 else 4000, max(2**25 // size, 1000))
    require_count("draws", draws, 2)
    pilot_rng, rng = np.random.default_rng(random_seed).spawn(2)

    def evenly(count: int) -> Indices:
        return np.arange(count) * available // count

    pilot = _flat(simulate(source, evenly(int(np.clip(KEPT_CELLS // size, 30, 1000))), pilot_rng))
    kinds = {
        n: response_kind(source.model.snapshot.family(n), responses[n], pilot[n]) for n in responses
    }
    statistics = {n: statistics_for(kinds[n], responses[n], pilot[n]) for n in responses}

    def table_of(data: Mapping[str, NDArray[Any]]) -> pd.DataFrame:
        with np.errstate(all="ignore"):  # a statistic can be undefined for a constant replicate
            found = {
                name: statistics[name](rows.astype(float)) for name, rows in _flat(data).items()
            }
        table = pd.DataFrame({(name, key): v for name in found for key, v in found[name].items()})
        return table.rename_axis(columns=["variable", "statistic"])

    def run(
        job: tuple[Indices, np.random.Generator],
    ) -> tuple[pd.DataFrame, dict[str, NDArray[Any]]]:
        data = simulate(source, *job)
        return table_of(data), data

    blocks = np.array_split(evenly(draws), min(-(-draws * size // BLOCK_CELLS), draws))
    parts: list[pd.DataFrame] = []
    kept: list[dict[str, NDArray[Any]]] = []
    for table, data in in_threads(run, zip(blocks, rng.spawn(len(blocks)), strict=True)):
        parts.append(table)
        if not kept or sum(map(len, parts)) * size <= KEPT_CELLS:
            kept.append(data)

    # Replicates line up with the posterior's (chain, draw) whenever there is one for each draw.
    whole = len(kept) == len(blocks) and draws == available
    chains = fit.tree["posterior"].sizes["chain"] if whole else 1
    replicates = {
        name: labelled(
            source.model.snapshot,
            name,
            np.concatenate([data[name] for data in kept]).reshape(chains, -1, *y.shape),
            ("chain", "draw"),
        )
        for name, y in responses.items()
    }
    groups = {
        "posterior_predictive": xr.Dataset(replicates),
        "observed_data": observed_data(source.model),
    }
    return PredictiveCheck(
        kind={"mle": "plug-in", "em": "plug-in", "bootstrap": "bootstrap"}.get(
            fit.method, "posterior"
        ),
        tree=xr.DataTree.from_dict(groups),
        responses=kinds,
        observed=table_of({name: y[None] for name, y in responses.items()}).iloc[0],
        replicated=pd.concat(parts, ignore_index=True),
    )


def _flat(data: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
    return {name: values.reshape(len(values), -1) for name, values in data.items()}
