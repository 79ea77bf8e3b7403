"""The methods' answers side by side: their table, plots, predictions, report and file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from bayeswork import archive, saving
from bayeswork.assess.check_result import PredictiveCheck
from bayeswork.assess.race import Race, race
from bayeswork.errors import Finding, ModelError
from bayeswork.methods.resampling import DESIGN
from bayeswork.prediction import Prediction
from bayeswork.present import tables
from bayeswork.present.aligned import aligned
from bayeswork.present.content import CheckContent, Curve, Effect, RaceContent, ReportContent
from bayeswork.present.display import Displayed, Page
from bayeswork.results import Fit, PosteriorFit

METHODS = ("mle", "bootstrap", "nuts", "gibbs")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Analysis(Displayed):
    """The methods' answers side by side, from `bw.analyze` or `bw.load`."""

    #: Each method's own answer, as in `fits["mle"]`.
    fits: dict[str, Fit]
    #: The reason of each method that could not answer.
    skipped: dict[str, str]
    #: The predictive check of the posterior, or of the first fit where there is none.
    check: PredictiveCheck | None
    #: A row for each of AIC, AICc, BIC, WAIC and LOO: its `value` on the deviance scale, where
    #: lower is better, `se`, effective `parameters`, the `method` it is from, and its `unit`.
    criteria: pd.DataFrame
    #: Where the methods disagree or cannot be trusted, and why.
    findings: list[Finding]
    #: The fitted mean with each method's band, if it depends on one named covariate.
    curve: Curve | None
    #: One tree for ArviZ: the posterior with its companions, and a group for each other method.
    tree: xr.DataTree
    #: Passing this as `random_seed` repeats the analysis.
    random_seed: int
    #: The model and its priors, as text.
    model_text: str
    #: The options that `bw.load` needs to fit it again, with `strata` and `groups` as codes.
    options: dict[str, Any]
    #: The version of each library that the numbers depend on.
    versions: dict[str, str]
    #: For a formula, its coefficients' signs in words and each predictor's curve. Slow, so lazy.
    explain: Callable[[], tuple[str, list[Effect]]]
    #: The heading of its report.
    title: str = "bayeswork analysis"

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each parameter and method, with the columns of `fit.summary()`.

        A method that could not answer has NaN, and its `reason`. Latent variables, which have no
        MLE, are in the samplers' own summaries.
        """
        parts = {method: fit.summary(prob) for method, fit in self.fits.items()}
        parameters = tables.shared_labels(parts.values())
        parts |= {m: pd.DataFrame({"reason": why}, parameters) for m, why in self.skipped.items()}
        table = pd.concat(parts, names=["method"]).swaplevel()
        methods = [method for method in METHODS if method in parts]
        return table.reindex(
            pd.MultiIndex.from_product([parameters, methods], names=table.index.names)
        )

    @property
    def trees(self) -> dict[str, xr.DataTree]:
        """The methods' draws, thinned to one shape: ArviZ draws unequal trees as blank plots.

        Draws are NaN wherever a method has no interval, so that none is drawn. The MLE's lie at
        the exact quantiles of its normal approximation, so that its curve is smooth.
        """
        posteriors = {
            method: fit.tree["posterior"]
            .to_dataset()
            .where(fit.interval().notnull().all("ci_bound"))
            for method, fit in self.fits.items()
        }
        return {
            method: xr.DataTree.from_dict({"posterior": self.fits[method]._to_plot(draws)})
            for method, draws in aligned(posteriors).items()
        }

    @cached_property
    def race(self) -> Race | None:
        """Gibbs against NUTS, if both ran."""
        first, second = (self.fits.get(method) for method in ("nuts", "gibbs"))
        if isinstance(first, PosteriorFit) and isinstance(second, PosteriorFit):
            return race(first, second)
        return None

    def predict(self, data: Any = None, **options: Any) -> Prediction:
        """Every method's prediction at `data`, to lay over one another. See `Fit.predict`."""
        first, *others = (fit.predict(data, **options) for fit in self.fits.values())
        return first.beside(*others)

    def plot(
        self, kind: str = "dist", var_names: Sequence[str] | None = None, **options: Any
    ) -> Any:
        """Overlay the methods: "dist" for densities, "forest" for intervals, "curve" for bands.

        The first two return ArviZ's `PlotCollection`. They take `var_names` and `coords` to select
        parameters, `max_parameters`, `figure_kwargs`, and ArviZ's own options, such as `ci_prob`.
        The last returns a matplotlib figure. Each draws on an empty `figure`, if given one.
        """
        from bayeswork.present import plots  # matplotlib is slow to import

        if kind not in ("dist", "forest", "curve"):
            raise ValueError(f"kind must be 'dist', 'forest' or 'curve'; got {kind!r}.")
        if kind != "curve":
            return plots.overlay(self.trees, kind=kind, var_names=var_names, **options)
        if self.curve is None:
            raise ModelError(
                "There is no curve to draw. It needs one covariate in a pm.Data vector, and the "
                "response's mean in a pm.Deterministic."
            )
        return plots.curve(self.curve, **options)

    def report(self, path: str | PathLike[str], *, title: str | None = None) -> Path:
        """Write one self-contained HTML page, and return its path. Its figures show the data."""
        from bayeswork.present import report

        lead, curves = self.explain()
        content = ReportContent(
            title=title or self.title,
            lead=lead,
            findings=self.findings,
            summary=self.summary(),
            headlines={method: fit.headline() for method, fit in self.fits.items()},
            skipped=self.skipped,
            trees=self.trees,
            curve=self.curve,
            effects=curves,
            check=None
            if self.check is None
            else CheckContent(
                headline=self.check.headline(),
                summary=self.check.summary(),
                replicated=self.check.replicated,
                tree=self.check.tree,
                responses=self.check.responses,
            ),
            criteria=self.criteria,
            race=None
            if self.race is None
            else RaceContent(
                verdict=self.race.verdict, table=self.race.formatted(), plot=self.race.plot
            ),
            steps={m: fit.steps for m, fit in self.fits.items() if isinstance(fit, PosteriorFit)},
            model=self.model_text,
            provenance={"seed": str(self.random_seed)} | self.versions,
        )
        Path(path).write_text(report.render(content), encoding="utf-8")
        return Path(path)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write one netCDF file, which `bw.load` and ArviZ both open, and return its path.

        It holds the observed data, but no model or code. A failed save leaves any old file whole.
        """
        return archive.write(path, self.tree, self, saving.fields_of)

    def _page(self) -> Page:
        title = "Estimate ± SE, and 95% interval"
        if "bootstrap" in self.fits and self.options.keys() & set(DESIGN):
            title += f" (the bootstrap's unit: {self.fits['bootstrap'].unit})"
        parts = [(title, tables.side_by_side(self.summary()))]
        if not self.criteria.empty:
            title = "Information criteria, on the deviance scale (lower is better)"
            parts.append((title, tables.formatted_criteria(self.criteria)))
        if self.check:
            parts.append((self.check.headline(), tables.formatted_check(self.check.summary())))
        return Page(parts, self.findings)
