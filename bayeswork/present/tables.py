"""Flat tables of labelled results, and their numbers as text with the digits they deserve."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np
import pandas as pd
import xarray as xr

TITLES = {
    "mle": "MLE",
    "em": "EM",
    "bootstrap": "Bootstrap",
    "nuts": "NUTS",
    "gibbs": "Gibbs",
    "posterior": "MCMC",
    "average": "Average of models",
    "bag": "Bagged",
    "bayesbag": "BayesBag",
    "bump": "Bumped",
}
UNDEFINED = "n/a"


def element_labels(dataset: xr.Dataset) -> list[str]:
    """A label for each element of each variable, such as `beta[age]`, as ArviZ writes them."""
    return [
        f"{name}[{', '.join(map(str, position))}]" if position else str(name)
        for name, array in dataset.items()
        for position in itertools.product(*(_distinct(array.indexes[dim]) for dim in array.dims))
    ]


def _distinct(labels: pd.Index) -> Iterable[object]:
    return labels if labels.is_unique else [f"{label} #{i}" for i, label in enumerate(labels)]


def element_table(columns: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    """A row for each element and a column for each of the like-shaped Datasets."""
    values = {
        title: np.concatenate([[], *(array.to_numpy().ravel() for array in dataset.values())])
        for title, dataset in columns.items()
    }
    labels = element_labels(next(iter(columns.values())))
    return pd.DataFrame(values, index=pd.Index(labels, name="parameter"))


def shared_labels(summaries: Iterable[pd.DataFrame]) -> pd.Index:
    """The elements that every method reports."""
    return reduce(lambda a, b: a.intersection(b, sort=False), (each.index for each in summaries))


def varies(summary: pd.DataFrame) -> pd.Series:
    """False for what the model fixes, such as the diagonal of a correlation matrix."""
    return summary["se"] > 1e-14 * summary["estimate"].abs()


def sampler_gaps(nuts: pd.DataFrame, gibbs: pd.DataFrame) -> pd.Series:
    """The Gibbs mean minus the NUTS mean, in Monte Carlo standard errors."""
    error = np.hypot(nuts["mcse_mean"], gibbs["mcse_mean"])
    return ((gibbs["estimate"] - nuts["estimate"]) / error).where(varies(nuts.assign(se=error)))


def number(value: float, error: float = math.nan) -> str:
    """Round to the third significant digit of `error`, or else to four digits of its own."""
    if not math.isfinite(value):
        return UNDEFINED if math.isnan(value) else str(value)
    if not 0 < error < math.inf:
        return f"{value:.4g}"
    last = math.floor(math.log10(error)) - 2
    if -8 < last < 5:
        return f"{value:z.{max(-last, 0)}f}"
    leading = math.floor(math.log10(abs(value))) if value else last
    return f"{value:z.{min(max(leading - last, 0), 15)}e}"


def formatted_summary(summary: pd.DataFrame) -> pd.DataFrame:
    """One fit's summary as text."""
    text = pd.DataFrame(index=summary.index)
    for column in ("estimate", "se", "lower", "upper"):
        text[column] = list(map(number, summary[column], summary["se"], strict=True))
    if "bias" in summary:
        text["bias"] = list(map(number, summary["bias"], summary["se"], strict=True))
    if "r_hat" in summary:
        text["ess_bulk"] = fixed(summary["ess_bulk"], 0)
        text["r_hat"] = fixed(summary["r_hat"], 3)
    return text


def side_by_side(summary: pd.DataFrame) -> pd.DataFrame:
    """An analysis's summary as text: a column a method, each cell `estimate ± SE` over limits."""
    # One number of digits for a whole row lets the eye compare along it.
    errors = summary["se"].groupby(level="parameter", sort=False).transform("median")

    def cell(estimate: float, se: float, lower: float, upper: float, error: float) -> str:
        if math.isnan(estimate):
            return UNDEFINED
        texts = [number(value, error) for value in (estimate, se, lower, upper)]
        return "{} ± {}\n[{}, {}]".format(*texts)

    columns = (summary[column] for column in ("estimate", "se", "lower", "upper"))
    cells = pd.Series(list(map(cell, *columns, errors, strict=True)), index=summary.index)
    parameters, methods = (summary.index.unique(level) for level in ("parameter", "method"))
    wide = cells.unstack("method").reindex(index=parameters, columns=methods)
    return wide.fillna(UNDEFINED).rename(columns=TITLES).rename_axis(columns=None)


def formatted_prediction(bands: pd.DataFrame) -> pd.DataFrame:
    """A prediction's summary as text."""
    errors = bands["se"].fillna((bands["new_upper"] - bands["new_lower"]) / 4)

    def band(lower: str, upper: str) -> list[str]:
        limits = (map(number, bands[side], errors, strict=True) for side in (lower, upper))
        return list(map("[{}, {}]".format, *limits, strict=True))

    columns = {
        "mean": list(map(number, bands["mean"], errors, strict=True)),
        "se": list(map(number, bands["se"], errors, strict=True)),
        "band": band("lower", "upper"),
        "new observation": band("new_lower", "new_upper"),
    }
    labels = [", ".join(map(str, np.ravel(np.array(label, object)))) for label in bands.index]
    return pd.DataFrame(columns, index=pd.Index(labels, name=", ".join(bands.index.names)))


def formatted_check(summary: pd.DataFrame) -> pd.DataFrame:
    """A predictive check's summary as text."""
    spread = (summary["upper"] - summary["lower"]) / 4
    limits = (map(number, summary[side], spread, strict=True) for side in ("lower", "upper"))
    columns = {
        "observed": list(map(number, summary["observed"], spread, strict=True)),
        "95% of replicates": list(map("[{}, {}]".format, *limits, strict=True)),
        "P(≥)": fixed(summary["p_greater_equal"], 3),
        "P(>)": fixed(summary["p_greater"], 3),
    }
    labels = [f"{statistic} of {variable}" for variable, statistic in summary.index]
    return pd.DataFrame(columns, index=pd.Index(labels, name="statistic"))


def formatted_criteria(criteria: pd.DataFrame) -> pd.DataFrame:
    """The information criteria as text."""
    columns = {
        "value": fixed(criteria["value"], 2),
        "se": fixed(criteria["se"], 1, missing=""),
        "parameters": fixed(criteria["parameters"], 1),
        "from": [TITLES[method] for method in criteria["method"]],
    }
    if not criteria["unit"].str.startswith("row of").all():
        columns["unit"] = list(criteria["unit"])
    labels = list(map(criterion_title, criteria.index))
    return pd.DataFrame(columns, index=pd.Index(labels, name="criterion"))


def formatted_comparison(
    table: pd.DataFrame, criteria: Sequence[str], unit: str
) -> list[tuple[str, pd.DataFrame]]:
    """A comparison's summary as text, in three titled parts."""

    def part(prefix: str, names: Sequence[str], digits: int) -> pd.DataFrame:
        known = [name for name in names if table[prefix + name].notna().any()]
        columns = {criterion_title(name): fixed(table[prefix + name], digits) for name in known}
        return pd.DataFrame(columns, table.index)

    values = pd.concat([part("", ["k"], 0), part("", ["deviance", *criteria], 1)], axis=1)
    gaps, errors = part("d_", criteria, 1), part("dse_", criteria, 1)
    for title in errors:
        has_error = ~errors[title].isin([UNDEFINED, "0.0"])
        gaps[title] = gaps[title].mask(has_error, gaps[title] + " ± " + errors[title])
    weights = part("weight_", ["aic", "bic", "stacking"], 2).add_prefix("weight\n")
    sizes = part("p_", ["tic", "waic", "loo", "cv"], 1).add_prefix("parameters\n")
    return [
        (f"Criteria on the deviance scale; lower is better (unit: {unit})", values),
        ("Distance from the best model ± SE", gaps),
        ("Weights for averaging, and effective parameters", pd.concat([weights, sizes], axis=1)),
    ]


def criterion_title(name: str) -> str:
    """How a criterion is written."""
    return name if name in ("k", "deviance", "stacking") else name.upper().replace("AICC", "AICc")


def fixed(values: pd.Series, digits: int, missing: str = UNDEFINED) -> list[str]:
    """Each value with the same number of decimals."""
    return [missing if math.isnan(value) else f"{value:.{digits}f}" for value in values]
