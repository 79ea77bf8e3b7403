"""The fitted curve with each method's band, for a model whose mean depends on one covariate."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from bayeswork.assess.simulation import simulate
from bayeswork.errors import ModelError
from bayeswork.forecaster import Forecaster
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.quantities import Quantities
from bayeswork.numerics.batching import Floats, take
from bayeswork.present.content import Curve
from bayeswork.results import Fit

MIN_POINTS, GRID_POINTS, MAX_POINTS = 16, 60, 200


def fitted_curve(fits: Mapping[str, Fit]) -> Curve | None:
    """The curve, if the model names both its covariate and its mean; otherwise None.

    The covariate is the only `pm.Data` vector beside the response, and the mean is a
    Deterministic with a value for each row. Neither is found by its name.
    """
    first = next(iter(fits.values()))
    model = first.source.model
    if len(model.responses) != 1:
        return None
    [(response, y)] = model.responses.items()
    covariates = {
        name: x
        for name, x in model.snapshot.data.items()
        if x.ndim == 1 and x.shape == y.shape and not np.array_equal(x, y)
    }
    if len(covariates) != 1:
        return None
    [(covariate, x)] = covariates.items()
    distinct = np.unique(x, return_index=True)[1]
    if len(distinct) < 3 or (mean := _mean_along(first, x.astype(float))) is None:
        return None

    rows = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), MAX_POINTS)).astype(int)]
    bands = None
    if len(rows) < MIN_POINTS:  # joining so few would draw a polygon
        grid = np.union1d(np.linspace(x.min(), x.max(), GRID_POINTS), x)
        with suppress(ModelError):  # x may be a code, with nothing between its values
            forecaster = Forecaster(
                model, {covariate: grid}, None, "same", np.random.default_rng(0)
            )
            if forecaster.has_mean(model) and not (model.integrated or forecaster.findings):
                [(quantities, _)] = forecaster.quantities(first.source)
                bands = _bands(fits, quantities, grid)
    bands = bands or _bands(fits, model.quantities_at_rows(mean, rows), x[rows])
    return Curve(
        x_label=covariate,
        y_label=response,
        points=pd.Series(y, index=x),
        bands=pd.concat(bands, names=["method", "x"]),
    )


def _bands(fits: Mapping[str, Fit], means: Quantities, x: Floats) -> dict[str, pd.DataFrame]:
    tables = {method: fit.source.describe(means).summary() for method, fit in fits.items()}
    return {m: t[["estimate", "lower", "upper"]][: len(x)].set_axis(x) for m, t in tables.items()}


def _mean_along(fit: Fit, x: Floats) -> str | None:
    """The Deterministic that is both the response's mean and a smooth function of x alone."""
    model = fit.source.model
    names = [name for name in model.per_row if model.shapes[name] == x.shape]
    if not names:
        return None
    [replicates] = simulate(
        model, take(dict(fit.source.draws), np.zeros(50, int)), np.random.default_rng(0)
    ).values()
    order = np.argsort(x)
    groups = np.array_split(order, min(len(x), 5))
    averages = np.array([replicates[:, group].mean(axis=1) for group in groups])
    for name in names:
        [values] = model.quantities(name).evaluate(take(dict(fit.source.draws), np.s_[:1]))
        gaps = np.array([values[group].mean() for group in groups]) - averages.mean(axis=1)
        errors = np.maximum(averages.std(axis=1), 1e-2 * averages.std()) / np.sqrt(len(replicates))
        if (np.abs(gaps) < 5 * errors).all() and _is_curve(model, x[order], values[order]):
            return name
    return None


def _is_curve(model: CompiledModel, x: Floats, values: Floats) -> bool:
    """Another covariate would show as different values at one x, or as a zigzag."""
    rises = np.diff(values)
    moving = np.abs(rises) > 1e-9 * np.ptp(values)
    turns = int(np.count_nonzero(np.diff(np.sign(rises[moving]))))
    return not (moving & (np.diff(x) == 0)).any() and turns <= max(model.space.size, len(x) // 10)
