"""Models' distances from the best, by every criterion. ArviZ's `plot_compare` shows only one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from bayeswork.present import canvas, tables

MARKERS = dict(aic="o", aicc="s", bic="D", tic="^", waic="v", loo="o", cv="P")  # noqa: C408


def differences(
    table: pd.DataFrame, criteria: Sequence[str], *, figure: Figure | None = None
) -> Figure:
    """A band of marks for each model, coloured by the method that each criterion comes from."""
    figure = canvas.sized(figure, 1.4 + len(table) * (0.25 + 0.13 * len(criteria)))
    panel, rows = figure.subplots(), np.arange(len(table))
    for number, name in enumerate(criteria):
        panel.errorbar(
            table[f"d_{name}"],
            rows + 0.8 * ((number + 0.5) / len(criteria) - 0.5),
            xerr=table[f"dse_{name}"].fillna(0),
            fmt=MARKERS[name],
            markersize=5,
            linewidth=1,
            color=canvas.LINES["nuts" if name in ("waic", "loo") else "mle"]["color"],
            label=tables.criterion_title(name),
        )
    panel.axvline(0, color=canvas.GREY, linewidth=1, zorder=0)
    for row in rows[1::2]:
        panel.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", zorder=-1)
    panel.set_yticks(rows, [canvas.wrapped(name, 28) for name in table.index], **canvas.LITERAL)
    panel.set(ylim=(len(table) - 0.5, -0.5), xlabel="deviance above the best model's, ± 1 SE")
    canvas.tidy(panel)
    figure.legend(ncols=len(criteria), **canvas.LEGEND, columnspacing=0.8)
    return figure


def null_distribution(
    replicates: np.ndarray, statistic: float, df: int, *, figure: Figure | None = None
) -> Figure:
    """A likelihood ratio's tail probabilities, by simulation and by the chi-square."""
    figure = canvas.sized(figure, 3.6)
    panel, ordered = figure.subplots(), np.sort(replicates)
    grid = np.linspace(0, 1.1 * max(ordered[-1], min(statistic, 3 * ordered[-1]), df), 300)
    tail = 1 - np.searchsorted(ordered, grid, "right") / len(ordered)
    panel.plot(grid, stats.chi2.sf(grid, df), label=f"chi-square, {df} df", **canvas.LINES["mle"])
    panel.plot(grid, tail, label="parametric bootstrap", **canvas.LINES["bootstrap"])
    panel.axvline(statistic, color=canvas.INK, label=f"observed, {statistic:.3g}")
    panel.set(xlim=(0, grid[-1]), yscale="log", ylim=(0.5 / len(ordered), 1.1))
    panel.set(xlabel="likelihood ratio statistic", ylabel="chance of more, under the null")
    canvas.tidy(panel)
    figure.legend(ncols=3, **canvas.LEGEND)
    return figure
