"""Prediction: the mean response and new observations at given inputs, with their bands."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeswork.errors import Finding, listed
from bayeswork.forecaster import Block, Forecaster
from bayeswork.numerics.batching import Floats, in_threads
from bayeswork.numerics.bootstrap_intervals import MAX_FAILED_SHARE, is_unvaried, moments
from bayeswork.numerics.intervals import quantile_limits
from bayeswork.present import tables
from bayeswork.present.display import Displayed, Page
from bayeswork.source import Part, Source

# A prediction keeps its draws if they are no more numbers than this.
KEPT_CELLS = 2**23
SHOWN_ROWS, SHOWN_INPUTS = 30, 3


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Prediction(Displayed):
    """One or more methods' predictions of a response, at the same inputs."""

    response: str
    prob: float
    #: Indexed by (method, row), and by `element` too if a row's mean is a vector.
    bands: pd.DataFrame
    #: The inputs that have one number for each row.
    inputs: pd.DataFrame
    #: The same inputs as they were in the data, and the response.
    observed: pd.DataFrame
    #: For each method, draws of new observations in `predictions`, unless they pass 64 MB.
    trees: dict[str, xr.DataTree]
    findings: list[Finding]

    def summary(self) -> pd.DataFrame:
        """A row for each input, and for each method if there are several.

        `mean` is the expected response, `se` its standard error, and `lower` and `upper` its
        pointwise band. A new observation falls between `new_lower` and `new_upper`.
        """
        several = len(self.bands.index.unique("method")) > 1
        return self.bands if several else self.bands.droplevel("method")

    @property
    def tree(self) -> xr.DataTree:
        """The first method's draws."""
        return next(iter(self.trees.values()), xr.DataTree())

    def beside(self, *others: Prediction) -> Prediction:
        """These predictions and others at the same inputs, as one."""
        if any(not self.inputs.equals(o.inputs) or self.prob != o.prob for o in others):
            raise ValueError("Predictions laid together need the same inputs and the same prob.")
        bands, trees = dict[str, pd.DataFrame](), dict[str, xr.DataTree]()
        for each in (self, *others):
            for method in each.bands.index.unique("method"):
                name = method if method not in bands else f"{method} {len(bands) + 1}"
                bands[name] = each.bands.loc[method]
                trees |= {name: each.trees[method]} if method in each.trees else {}
        return Prediction(
            response=self.response,
            prob=self.prob,
            bands=pd.concat(bands, names=["method"]),
            inputs=self.inputs,
            observed=self.observed,
            trees=trees,
            findings=list(dict.fromkeys(f for each in (self, *others) for f in each.findings)),
        )

    def plot(self, *others: Prediction, x: str | None = None, **options: Any) -> Any:
        """The bands of this and any other predictions, along the input `x`. Returns a figure."""
        from bayeswork.present.prediction_plot import predictions  # matplotlib is slow to import

        varying = [name for name, column in self.inputs.items() if column.nunique() > 1]
        if x is not None and x not in self.inputs:
            raise ValueError(f"x must be one of the inputs ({listed(self.inputs)}); got {x!r}.")
        x = x or (varying[0] if len(varying) == 1 else None)
        along = pd.Series(self.inputs.index, name="row") if x is None else self.inputs[x]
        has_points = x in self.observed and self.response in self.observed and x != self.response
        points = self.observed.set_index(x)[self.response] if has_points else None
        bands = self.beside(*others).bands
        return predictions(bands, along, points, self.response, self.prob, **options)

    def _page(self) -> Page:
        title = f"Mean of {self.response} and a new observation, with {self.prob:.0%} bands"
        # Each row's methods stand together, to be compared.
        rows = self.bands.groupby("method").cumcount().to_numpy()
        order = np.argsort(rows, kind="stable")[:SHOWN_ROWS]
        table = tables.formatted_prediction(self.summary().iloc[order])
        if self.bands["new_lower"].isna().all():  # as for a category, whose levels have no order
            table = table.drop(columns="new observation")
        if len(self.bands) > SHOWN_ROWS:
            title += f" (the first {SHOWN_ROWS} of {len(self.bands)} lines)"
        if len(self.inputs.columns) <= SHOWN_INPUTS:
            inputs = self.inputs.iloc[rows[order] * len(self.inputs) // (rows.max() + 1)]
            cells = inputs.map(lambda x: f"{x:.6g}" if isinstance(x, float) else str(x))
            table = pd.concat([cells.set_axis(table.index), table], axis=1)
        return Page([(title, table)], self.findings)


def predict(source: Source, method: str, forecaster: Forecaster, prob: float) -> Prediction:
    """A fit's prediction, from its draws."""
    is_plug_in = source.approximation is not None
    parts, kept, cells = [], [], 0
    blocks = _blocks(source, forecaster)  # drawn in order, while earlier ones are summarised
    for block, part in in_threads(lambda each: (each, _summarised(each, source, prob)), blocks):
        parts.append(part)
        cells += block.new.size
        kept += [block.new] if cells <= KEPT_CELLS else []
    table = pd.concat(parts, ignore_index=True)
    at_estimate = None if source.estimate is None else Part(source.model, source.estimate)
    has_mean = forecaster.has_mean(source.model)
    if at_estimate and has_mean:
        table["mean"] = np.hstack(list(forecaster.means(at_estimate))).ravel()
    if source.unvaried and has_mean:
        moved = np.concatenate(list(forecaster.means(Part(source.model, source.unvaried))), axis=1)
        unseen = is_unvaried(moved.reshape(len(moved), -1), table["se"].to_numpy())
        table.loc[unseen, table.columns[1:]] = np.nan
    if is_plug_in and has_mean and not forecaster.draws_effects(source.model):
        wald = [
            source.describe(q).summary(prob)[:size] for q, size in forecaster.quantities(source)
        ]
        table[["se", "lower", "upper"]] = pd.concat(wald)[["se", "lower", "upper"]].to_numpy()

    table.index = pd.MultiIndex.from_product(
        [[method], forecaster.inputs.index, *forecaster.elements(source.model)]
    ).set_names(["method", "row", "element"][: 2 + len(forecaster.elements(source.model))])
    trees = {method: _tree(forecaster.response, np.hstack(kept))} if cells <= KEPT_CELLS else {}
    return Prediction(
        response=forecaster.response,
        prob=prob,
        bands=table,
        inputs=forecaster.inputs,
        observed=forecaster.observed,
        trees=trees,
        findings=forecaster.findings + _band_findings(table, forecaster.response, has_mean),
    )


def _blocks(source: Source, forecaster: Forecaster) -> Iterator[Block]:
    """Blocks of rows if the draws are of one model, and otherwise all the rows at once."""
    parts = iter(source.parts())
    first = list(islice(parts, 2))
    if len(first) == 1:
        yield from forecaster.blocks(first[0], source.approximation)
        return
    wholes = [_joined(list(forecaster.blocks(p, repeat=False)), 1) for p in chain(first, parts)]
    yield _joined(wholes, 0)


def _joined(blocks: Sequence[Block], axis: int) -> Block:
    return Block(*(np.concatenate(arrays, axis) for arrays in zip(*blocks, strict=True)))


def _summarised(block: Block, source: Source, prob: float) -> pd.DataFrame:
    means, new = (np.ascontiguousarray(each.reshape(len(each), -1).T) for each in block)
    mean, se = moments(means)
    limits = quantile_limits(means, prob)
    new_limits: Floats = np.full_like(limits, np.nan)
    if new.shape[:1] == means.shape[:1]:  # the levels of a category have no order to band
        new_limits = quantile_limits(new, prob)
        is_whole = not any((np.rint(row) != row)[~np.isnan(row)].any() for row in new)
        new_limits = np.round(new_limits) if is_whole else new_limits
        simulated = np.isnan(means).all(axis=1)
        mean[simulated] = moments(new[simulated])[0]
        undecided = np.isnan(new).mean(axis=1)
    else:
        undecided = np.isnan(means).mean(axis=1)
    lost = source.lost / (source.lost + means.shape[1])
    table = pd.DataFrame(
        np.column_stack([mean, se, limits, new_limits]),
        columns=["mean", "se", "lower", "upper", "new_lower", "new_upper"],
    )
    table.loc[lost + (1 - lost) * undecided > MAX_FAILED_SHARE] = np.nan
    table.loc[np.isnan(se) & (means.shape[1] < 2), ["lower", "upper"]] = np.nan
    return table


def _tree(response: str, new: Floats) -> xr.DataTree:
    dims = ["chain", "draw", "row", *(f"{response}_dim_{i}" for i in range(1, new.ndim - 1))]
    coords = {dim: np.arange(size) for dim, size in zip(dims, (1, *new.shape), strict=True)}
    return xr.DataTree.from_dict({"predictions": xr.Dataset({response: (dims, new[None])}, coords)})


def _band_findings(table: pd.DataFrame, response: str, has_mean: bool) -> list[Finding]:
    if not has_mean:
        message = (
            f"The mean of {response} has no formula here, so it is the average of the simulated "
            "new observations, and has no band of its own."
        )
        return [Finding("simulated_mean", (response,), message)]
    if not (count := int(table["lower"].isna().sum())):
        return []
    message = (
        f"{count} of the {len(table)} predictions have no band, because the fit has no interval "
        "for a parameter that they depend on. The fit's own findings say why."
    )
    return [Finding("no_band", (response,), message)]
