"""A comparison of models: its table, its plot, and their averaged prediction."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayeswork.assess.comparison_table import CRITERIA, stacked_by
from bayeswork.assess.provenance import library_versions
from bayeswork.errors import Finding, ModelError, listed
from bayeswork.forecaster import Forecaster
from bayeswork.numerics.draws import evenly
from bayeswork.numerics.intervals import tails
from bayeswork.prediction import Prediction, predict
from bayeswork.present import tables
from bayeswork.present.content import ComparisonContent
from bayeswork.present.display import Displayed, Page
from bayeswork.results import Fit
from bayeswork.source import Part

WEIGHTS = ("stacking", "aic", "aicc", "bic")
AVERAGED_DRAWS = 8000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Displayed):
    """Models side by side. Every criterion is on the deviance scale, where lower is better."""

    #: What `summary()` returns.
    table: pd.DataFrame
    #: What the criteria predict, and what is left out.
    unit: str
    #: Each model's fits, by method.
    fits: dict[str, dict[str, Fit]]
    #: The models that are of a function of the response.
    transformed: list[str]
    #: The verdict, and then each model's own.
    findings: list[Finding]
    #: Each model and its priors, as they print.
    model_texts: dict[str, str]
    #: Passing this as `random_seed` repeats the comparison.
    random_seed: int

    def summary(self) -> pd.DataFrame:
        """A row for each model, in the order given.

        - `deviance`, `k`, `n`: -2 times the highest log-likelihood, free dimensions, and rows.
        - `aic`, `aicc`, `bic`: the deviance with each penalty. `tic` does not assume a right model.
        - `cv`: the MLE's deviance on units left out. `waic`, `loo`: the same for the posterior.
        - `se_`, `d_`, `dse_` before a criterion: its standard error, its distance from the best
          model, and that distance's standard error. Judge a distance by `dse_`, not by `se_`.
        - `p_tic`, `p_waic`, `p_loo`, `p_cv`: effective numbers of parameters.
        - `weight_aic`, `weight_aicc`, `weight_bic`, `weight_stacking`: weights for averaging.
        """
        return self.table.copy()

    def plot(self, **options: Any) -> Any:
        """Each model's distance from the best, ± one SE, by each criterion. Returns a figure."""
        from bayeswork.present.comparison_plot import differences  # matplotlib is slow to import

        return differences(self.table, self._criteria, **options)

    def predict(
        self,
        data: Any = None,
        *,
        weights: str | None = None,
        prob: float = 0.95,
        response: str | None = None,
        groups: str = "same",
        random_seed: Any = None,
    ) -> Prediction:
        """The models' weighted average, with bands that include their disagreement.

        "stacking" (the default) mixes the posteriors, where there are any. "aic", "aicc" and "bic"
        mix the MLEs' normal approximations. The other options are those of `Fit.predict`.
        """
        tails(prob)
        weights = weights or ("stacking" if self.table["weight_stacking"].notna().any() else "aic")
        if weights not in WEIGHTS:
            raise ValueError(f"weights must be one of {listed(WEIGHTS)}; got {weights!r}.")
        if self.transformed:
            raise ModelError(
                f"{listed(self.transformed)} predicts on another scale, so cannot be averaged."
            )
        shares = self.table[f"weight_{weights}"].dropna()
        if shares.empty:
            raise ModelError(
                f"Fewer than two models have a {weights} weight. The findings say why."
            )
        by_posterior = weights == "stacking" and stacked_by(self.table) == "loo"
        fits = {
            name: list(self.fits[name].values())[-1 if by_posterior else 0] for name in shares.index
        }
        rng, parts, means = np.random.default_rng(random_seed), [], 0
        models = [fit.source.model for fit in fits.values()]
        forecaster = Forecaster(models[0], data, response, groups, rng, models[1:])
        for name, share in shares.items():
            source = fits[name].source
            if count := round(share * AVERAGED_DRAWS):
                draws = evenly(source.approximation or source.draws, count)
                parts.append(Part(source.model, draws))
            centre = forecaster.means(Part(source.model, source.draws))
            means += share * np.concatenate([block.mean(axis=0) for block in centre]).ravel()
        mixed = replace(
            source, model=models[0], estimate=None, approximation=None, all_parts=lambda: parts
        )
        prediction = predict(mixed, "average", forecaster, prob)
        simulated = prediction.bands["mean"]
        return replace(
            prediction,
            bands=prediction.bands.assign(mean=np.where(np.isnan(means), simulated, means)),
        )

    def report(self, path: str | PathLike[str], *, title: str = "Comparison of models") -> Path:
        """Write one self-contained HTML page, and return its path."""
        from bayeswork.present import report

        content = ComparisonContent(
            title=title,
            findings=self.findings,
            tables=self.formatted(),
            plot=self.plot,
            summaries={
                name: {method: fit.summary() for method, fit in fits.items()}
                for name, fits in self.fits.items()
                if fits
            },
            models={name: text for name, text in self.model_texts.items() if text},
            provenance={"seed": str(self.random_seed)} | library_versions(),
        )
        Path(path).write_text(report.render_comparison(content), encoding="utf-8")
        return Path(path)

    @property
    def _criteria(self) -> list[str]:
        return [name for name in CRITERIA if self.table[name].notna().any()]

    def formatted(self) -> list[tuple[str, pd.DataFrame]]:
        """The table as text, in titled parts."""
        return tables.formatted_comparison(self.table, self._criteria, self.unit)

    def _page(self) -> Page:
        return Page(self.formatted(), self.findings)
