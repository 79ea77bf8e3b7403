"""The likelihood ratio test of a model against a larger one that contains it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

from bayeswork.assess.null_ratios import NullRatios
from bayeswork.errors import Finding, ModelError
from bayeswork.methods.comparable import on_same_rows
from bayeswork.methods.options import Potentials, Seed, job_seed, require_count
from bayeswork.methods.resampling import DataSets
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.bootstrap_intervals import MAX_FAILED_SHARE
from bayeswork.numerics.executors import Executor, run_jobs
from bayeswork.present import tables
from bayeswork.present.display import Displayed, Page
from bayeswork.present.progress import progress

# Log-likelihoods closer than this are equal: an ascent stops just short of an edge.
TIE = 1e-3


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LikelihoodRatioTest(Displayed):
    """Twice the gain in log-likelihood, and how often chance alone would give as much."""

    #: Twice the alternative's log-likelihood less the null's.
    statistic: float
    #: How many more parameters the alternative has.
    df: int
    #: The chi-square's chance of a larger statistic; NaN if the models prove not to be nested.
    p_chi_square: float
    #: The share of replicates that are as large. It counts the data too, so is never 0.
    p_bootstrap: float
    #: The Monte Carlo error of `p_bootstrap`.
    mcse: float
    #: The statistic in each data set simulated from the null model.
    replicates: Floats

    findings: list[Finding]

    def summary(self) -> pd.Series:
        """`statistic`, `df`, `p_chi_square`, `p_bootstrap` and `mcse`."""
        names = ["statistic", "df", "p_chi_square", "p_bootstrap", "mcse"]
        return pd.Series({name: getattr(self, name) for name in names})

    def plot(self, **options: Any) -> Any:
        """The simulated and the chi-square tail probabilities. Returns a figure."""
        from bayeswork.present.comparison_plot import null_distribution

        if not len(self.replicates):
            raise ModelError("There are no replicates to plot. The findings say why.")
        return null_distribution(self.replicates, self.statistic, self.df, **options)

    def _page(self) -> Page:
        text = self.summary().map(tables.number).rename_axis("figure").to_frame("value")
        return Page(
            [(f"Likelihood ratio test, {len(self.replicates)} replicates", text)], self.findings
        )


def lrt(
    null: pm.Model,
    alternative: pm.Model,
    *,
    draws: int = 1000,
    executor: Executor | None = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> LikelihoodRatioTest:
    """Test `null` against an `alternative` that has it as a special case.

    The chi-square p-value needs a large sample and a null inside the alternative's range. The
    bootstrap's, from `draws` data sets simulated under the null, also holds for a variance of
    zero and for the number of components in a mixture. Both trust the null model, its variance
    included, and neither allows for having chosen the alternative by looking at the data.

    `executor` is that of `bw.bootstrap`, and `potentials` that of `bw.mle`. For models that are not
    nested, use `bw.compare`.
    """
    require_count("draws", draws, 2)
    seed = job_seed(random_seed)
    arguments = on_same_rows({"null": null, "alternative": alternative}), potentials, seed
    ratios = NullRatios(*arguments)
    small, large = ratios.fitted
    df = large.model.space.size - small.model.space.size
    statistic = 2 * float(large.maximum.summit.value - small.maximum.summit.value)
    if df < 1 or statistic < -TIE:
        reason = "has no more parameters" if df < 1 else "fits worse"
        raise ModelError(
            f"The alternative {reason} than the null, so does not contain it. Pass the smaller "
            "model first; for models that are not nested, use bw.compare."
        )
    p_chi_square, findings = float(stats.chi2.sf(statistic, df)), []
    result = partial(LikelihoodRatioTest, statistic=max(statistic, 0), df=df)
    try:
        ratios.prepared()
    except ModelError as error:
        message = f"There is no bootstrap p-value. {str(error).partition(' Use kind=')[0]}"
        findings = [Finding("not_available", error.variables, message)]
        empty: dict[str, Any] = {"p_bootstrap": np.nan, "mcse": np.nan, "replicates": np.zeros(0)}
        return result(p_chi_square=p_chi_square, **empty, findings=findings)
    jobs = [(seed, i, min(ratios.block, draws - i)) for i in range(0, draws, ratios.block)]
    blocks = []
    with progress("Null replicates", draws, progressbar) as advance:
        for block in run_jobs(
            lambda: NullRatios(*arguments).prepared(), jobs, executor, ready=ratios
        ):
            blocks.append(block)
            advance(len(block))
    gains = np.concatenate(blocks)
    replicates = np.maximum(gains[np.isfinite(gains)], 0)
    # A mixture's replicates get a lighter search than the MLE, so the data must get it too.
    is_mixture = large.model.is_mixture
    own = DataSets(1, responses=[y[None] for y in small.model.responses.values()])
    threshold = np.nan_to_num(ratios.of(own)[0]) if is_mixture else statistic
    p = float(np.sum(replicates >= min(threshold, statistic) - TIE) + 1) / (len(replicates) + 1)

    if (failed := draws - len(replicates)) > MAX_FAILED_SHARE * draws:
        message = f"{failed} of {draws} replicates have no maximum, so the rest give no p-value."
        findings, p = [Finding("too_many_failed_replicates", (), message)], np.nan
    elif not is_mixture and np.mean(gains < -0.1) > 0.02:
        message = (
            f"The null fits better than the alternative in {np.mean(gains < -0.1):.0%} of the "
            "replicates, so the models are not nested, and there is no chi-square p-value."
        )
        findings, p_chi_square = [Finding("not_nested", (), message)], np.nan
    elif is_mixture or stats.kstest(replicates, stats.chi2(df).cdf).pvalue < 1e-3:
        message = (
            f"Under the null the statistic is 0 in {np.mean(replicates < TIE):.0%} of replicates, "
            f"and 5% exceed {np.quantile(replicates, 0.95):.2f} where the chi-square says "
            f"{stats.chi2.isf(0.05, df):.2f}. That happens on a boundary, in a mixture and in "
            "small samples. Trust the bootstrap's p-value."
        )
        findings = [Finding("chi_square_unreliable", (), message)]
    return result(
        p_chi_square=p_chi_square,
        p_bootstrap=float(p),
        mcse=float(np.sqrt(p * (1 - p) / max(len(replicates), 1))),
        replicates=replicates,
        findings=findings,
    )
