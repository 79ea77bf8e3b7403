"""Gibbs against NUTS on one posterior: whether they agree, and which gets there sooner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import ndtri

from bayeswork.assess.disagreement import FALSE_ALARM
from bayeswork.errors import Finding, ModelError, listed
from bayeswork.methods.gibbs import NOTHING_CONJUGATE, Conditionals, gibbs
from bayeswork.methods.nuts import nuts
from bayeswork.methods.options import Seed
from bayeswork.methods.posterior import MAX_R_HAT
from bayeswork.present import tables
from bayeswork.present.display import Displayed, Page
from bayeswork.results import PosteriorFit

SAMPLERS = ("nuts", "gibbs")
# Timings and effective sample sizes are too noisy for a smaller ratio to mean anything.
LEVEL = 1.5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Race(Displayed):
    """The two samplers side by side. It is plain data, and needs no model."""

    #: What `summary()` returns.
    table: pd.DataFrame
    #: Each sampler's draws.
    trees: dict[str, xr.DataTree]
    #: Each sampler's time for its warm-up and draws, compiling aside.
    seconds: dict[str, float]
    #: The variables of each Gibbs step, in the order of the sweep.
    blocks: list[list[str]]
    #: Both samplers' own.
    findings: list[Finding]

    def summary(self) -> pd.DataFrame:
        """A row for each parameter.

        `gap` is the Gibbs mean minus the NUTS mean in Monte Carlo standard errors, and `sd_gap`
        the same for the SDs. Each sampler has its `mean_`, `ess_` (bulk), `ess_per_second_` and
        `r_hat_`. The `verdict` is "agree", "differ" or "not converged".
        """
        return self.table.copy()

    @property
    def speedup(self) -> float:
        """Gibbs's effective draws a second as a multiple of NUTS's, each at its worst parameter."""
        slowest = self.table.filter(like="ess_per_second").min()
        return float(slowest["ess_per_second_gibbs"] / slowest["ess_per_second_nuts"])

    @property
    def verdict(self) -> str:
        """Whether the samplers agree and, if they do, which is faster."""
        table = self.table
        if unmixed := [m for m in SAMPLERS if not (table[f"r_hat_{m}"] <= MAX_R_HAT).all()]:
            details = listed(
                f"{tables.TITLES[m]} (R-hat {table[f'r_hat_{m}'].max():.3f}, as few as "
                f"{table[f'ess_{m}'].min():.0f} effective draws)"
                for m in unmixed
            )
            return f"{details} did not converge, so the race has no fair result. Run it for longer."
        if len(differing := table.index[table["verdict"] == "differ"]):
            return (
                f"Gibbs and NUTS differ beyond Monte Carlo error for {listed(differing)}. One of "
                "them has missed part of the posterior, so their speeds mean nothing."
            )
        agreed = (
            "Gibbs and NUTS agree: no mean differs by more than "
            f"{table['gap'].abs().max():.1f} Monte Carlo SEs."
        )
        if not np.isfinite(ratio := self.speedup):
            return agreed
        if 1 / LEVEL < ratio < LEVEL:
            return f"{agreed} They are about level in effective draws a second."
        return (
            f"{agreed} {'Gibbs' if ratio > 1 else 'NUTS'} makes {max(ratio, 1 / ratio):.1f} times "
            "as many effective draws a second, each at its worst parameter."
        )

    def plot(
        self, kind: str = "steps", var_names: Sequence[str] | str | None = None, **options: Any
    ) -> Any:
        """Draw the samplers side by side.

        "steps" shows their first steps over two parameters, by default the most correlated pair
        that Gibbs draws apart, and returns a matplotlib figure. "rank", "trace" and "autocorr"
        are ArviZ's, and return its `PlotCollection`. `var_names` takes variables or elements,
        such as "beta[0]".
        """
        from bayeswork.present import race_plots  # matplotlib is slow to import

        if kind not in ("steps", *race_plots.CHAIN_PLOTS):
            raise ValueError(f"kind must be 'steps', 'rank', 'trace' or 'autocorr'; got {kind!r}.")
        draws = xr.Dataset({m: _by_element(self.trees[m], self.table.index, m) for m in SAMPLERS})
        asked = [var_names] if isinstance(var_names, str) else var_names
        if asked is None:  # the slowest to mix come first, since only a few can be drawn
            labels = list(self.table.filter(regex="^ess_[ng]").min(axis=1).sort_values().index)
        else:
            owners = pd.Series(draws["variable"].to_numpy(), self.table.index)
            found = [[n] if n in owners.index else list(owners.index[owners == n]) for n in asked]
            if not found or not all(found):
                raise ValueError(f"var_names must be among {listed(owners.index)}; got {asked}.")
            labels = list(dict.fromkeys(label for each in found for label in each))
        if kind == "steps":
            return race_plots.first_steps(draws.sel(parameter=labels), self.blocks, **options)
        return race_plots.chains(draws.sel(parameter=labels), kind, **options)

    def formatted(self) -> pd.DataFrame:
        """The table as text."""
        table, text = self.table, pd.DataFrame(index=self.table.index)
        text["gap in MC SEs"] = tables.fixed(table["gap"], 1)
        columns = {"ess": ("ESS", 0), "ess_per_second": ("ESS/s", 0), "r_hat": ("R-hat", 3)}
        for column, (title, digits) in columns.items():
            for m in SAMPLERS:
                text[f"{title}\n{tables.TITLES[m]}"] = tables.fixed(table[f"{column}_{m}"], digits)
        return text.assign(verdict=table["verdict"])

    def _page(self) -> Page:
        return Page([(self.verdict, self.formatted())], self.findings)


def race(
    first: pm.Model | PosteriorFit,
    second: Conditionals | PosteriorFit = None,
    /,
    *,
    random_seed: Seed = None,
    **options: Any,
) -> Race:
    """Race the samplers: `race(model, conditionals=None)`, or `race(nuts_fit, gibbs_fit)`.

    Given a model, `options` such as `draws` and `chains` go to both samplers. Each is timed over
    its warm-up and its draws, without compiling. The timings are of one run on this machine, so a
    ratio under 1.5 counts as level. Raises `ModelError` if Gibbs would only repeat NUTS.
    """
    if isinstance(first, PosteriorFit) or isinstance(second, PosteriorFit):
        fits = {each.method: each for each in (first, second) if isinstance(each, PosteriorFit)}
        if set(fits) != set(SAMPLERS) or options or random_seed is not None:
            raise TypeError("Pass a model and its options, or just a NUTS fit and a Gibbs fit.")
        return _between(fits)
    rng, conditionals = np.random.default_rng(random_seed), options.pop("conditionals", second)
    by_gibbs = gibbs(first, conditionals, random_seed=rng, **options)
    if NOTHING_CONJUGATE in by_gibbs.findings:
        raise ModelError(f"There is nothing to race. {NOTHING_CONJUGATE.message}")
    return _between({"nuts": nuts(first, random_seed=rng, **options), "gibbs": by_gibbs})


def _between(fits: dict[str, PosteriorFit]) -> Race:
    observed = [fits[m].tree["observed_data"].to_dataset() for m in SAMPLERS]
    summaries = {m: fits[m].summary() for m in SAMPLERS}
    posterior = fits["nuts"].tree["posterior"].to_dataset()
    # A label of each row seldom changes, so its Monte Carlo error cannot be trusted.
    kept = [name for name, each in posterior.items() if each.dtype.kind == "f" or each.ndim == 2]
    labels = pd.Index(tables.element_labels(fits["nuts"].estimate[kept]), name="parameter")
    labels = labels.intersection(tables.shared_labels(summaries.values()), sort=False)
    labels = labels[(tables.varies(summaries["nuts"]) | tables.varies(summaries["gibbs"]))[labels]]
    if labels.empty or not observed[0].equals(observed[1]):
        raise ModelError("The two fits are not of one model and one data set.")
    summaries = {m: each.loc[labels] for m, each in summaries.items()}

    sd_errors = []
    for m, summary in summaries.items():
        sd = summary["se"].to_numpy()
        with np.errstate(all="ignore"):
            standard = _by_element(fits[m].tree, labels, m).to_numpy() / sd[:, None, None]
            sd_errors.append(sd * array_stats.mcse(standard, method="sd"))
    table = pd.DataFrame({f"mean_{m}": summaries[m]["estimate"] for m in SAMPLERS})
    table["gap"] = tables.sampler_gaps(*summaries.values())
    table["sd_gap"] = (summaries["gibbs"]["se"] - summaries["nuts"]["se"]) / np.hypot(*sd_errors)
    for m, summary in summaries.items():
        table[f"ess_{m}"] = summary["ess_bulk"]
        table[f"ess_per_second_{m}"] = summary["ess_bulk"] / fits[m].seconds
        table[f"r_hat_{m}"] = summary["r_hat"]

    limit = -ndtri(FALSE_ALARM / 4 / len(table))
    differ = (table[["gap", "sd_gap"]].abs() > limit).any(axis=1)
    mixed = (table.filter(like="r_hat") <= MAX_R_HAT).all(axis=1)
    table["verdict"] = np.select([~mixed, differ], ["not converged", "differ"], "agree")
    return Race(
        table=table,
        trees={m: fits[m].tree for m in SAMPLERS},
        seconds={m: fits[m].seconds for m in SAMPLERS},
        blocks=fits["gibbs"].blocks,
        findings=[finding for m in SAMPLERS for finding in fits[m].findings],
    )


def _by_element(tree: xr.DataTree, labels: pd.Index, method: str) -> xr.DataArray:
    """The draws as (parameter, chain, draw). The samplers' chains may differ in length."""
    posterior = tree["posterior"].to_dataset()
    one_draw = posterior.isel(chain=0, draw=0, drop=True)
    chosen = pd.Index(tables.element_labels(one_draw)).get_indexer(labels)
    owners = np.repeat(list(one_draw), [each.size for each in one_draw.values()])
    parts = [each.to_numpy().reshape(*each.shape[:2], -1) for each in posterior.values()]
    return xr.DataArray(
        np.moveaxis(np.concatenate(parts, axis=2, dtype=float)[..., chosen], 2, 0),
        {"parameter": list(labels), "variable": ("parameter", owners[chosen])},
        ("parameter", f"{method}_chain", f"{method}_draw"),
    )
