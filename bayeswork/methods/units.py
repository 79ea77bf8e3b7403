"""Decides what is resampled or left out, from the models' own units and the user's labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayeswork.errors import ModelError, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.numerics.batching import Floats, Indices
from bayeswork.numerics.units import Blocks, Units


def units_of(
    models: Sequence[CompiledModel],
    strata: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    block: int | None = None,
    occurrences: Floats | None = None,
) -> tuple[Units, str]:
    """The finest units that no model's own unit straddles, and their description."""
    for model in models:
        if joint := model.rows.indivisible:
            raise ModelError(
                f"The likelihood of {listed(joint)} is one joint term, so it has no rows to "
                "resample. Use kind='parametric'.",
                joint,
            )
    coarsest = min(models, key=lambda model: model.rows.count)
    rows, unit = coarsest.rows, coarsest.rows.unit
    of_row = _joined([model.rows.unit_of_row for model in models])
    if of_row.max() == 0:
        raise ModelError(
            "The models' groups cross, so they share no independent units. Use kind='parametric'."
        )
    own_strata = np.repeat(np.arange(len(rows.strata)), [s.size for s in rows.strata])
    stratum = own_strata[rows.unit_of_row]
    if occurrences is not None and (groups is not None or block is not None):
        raise ModelError("weights counts independent rows, so it cannot go with groups or block.")
    if groups is not None:
        clusters = labels_by_row(coarsest, "groups", groups)
        require_nested(of_row, clusters, f"groups splits a unit of the model ({unit}).")
        of_row, unit = clusters, f"cluster of rows of {listed(rows.shapes)}"
    if not _is_nested(of_row, stratum):
        stratum = np.zeros_like(stratum)
    if strata is not None:
        labels = labels_by_row(coarsest, "strata", strata)
        require_nested(of_row, labels, f"strata splits a unit ({unit}).")
        stratum = _joined_labels(stratum, labels)
        unit = f"{unit}, within {labels.max() + 1} strata"
    if block is not None:
        if rows.n > rows.count or len(rows.strata) > 1 or of_row.max() + 1 < len(of_row):
            raise ModelError(f"block needs one series of rows, but the unit here is: {unit}.")
        shape = next(iter(rows.shapes.values()))
        if len(shape) > 1 and max(shape) < len(of_row):
            raise ModelError(f"block needs one series of rows, but the data have shape {shape}.")
        return _blocks_of(len(of_row), block), f"run of {block} rows of {listed(rows.shapes)}"
    return _stratified(of_row, stratum, occurrences), unit


def units_of_table(
    data: Any, strata: ArrayLike | None, groups: ArrayLike | None, block: int | None
) -> tuple[Units, str]:
    """The units of a table's rows. Labels are given row by row, or as the name of a column."""
    count = data.shape[0]
    if block is not None:
        return _blocks_of(count, block), f"run of {block} rows of the data"

    def codes(option: str, labels: Any) -> Indices:
        if isinstance(labels, str):
            if labels not in (columns := getattr(data, "columns", [])):
                raise ModelError(f"{option} names {labels!r}, but the data have {listed(columns)}.")
            labels = data[labels]
        if len(found := _codes_of(option, labels)) != count:
            raise ModelError(f"{option} has {len(found)} labels for {count} rows.")
        return found

    of_row = np.arange(count) if groups is None else codes("groups", groups)
    stratum = np.zeros(count, int) if strata is None else codes("strata", strata)
    require_nested(of_row, stratum, "strata splits a group.")
    within = "" if strata is None else f", within {stratum.max() + 1} strata"
    unit = f"{'row' if groups is None else 'cluster'} of the data{within}"
    return _stratified(of_row, stratum), unit


def _stratified(of_row: Indices, stratum: Indices, occurrences: Floats | None = None) -> Units:
    """Units from each row's unit and stratum."""
    first_rows = np.unique(of_row, return_index=True)[1]
    order = np.argsort(stratum[first_rows], kind="stable")
    sizes = np.unique(stratum[first_rows], return_counts=True)[1]
    if sizes.max() < 2 and occurrences is None:
        raise ModelError("There is only one unit to draw from, so every resample is the same.")
    return Units(
        np.argsort(order)[of_row], sizes, None if occurrences is None else occurrences[order]
    )


def _blocks_of(rows: int, length: int) -> Blocks:
    """Runs of consecutive rows."""
    if length > rows / 2:
        raise ModelError(
            f"block must be at most half of the {rows} rows, or the resamples hardly differ."
        )
    return Blocks(np.arange(rows), np.array([rows, rows]), length=length)


def labels_by_row(model: CompiledModel, option: str, labels: ArrayLike) -> Indices:
    """A code for each data row, from a label for each, or the name of a `pm.Data` of them."""
    data, rows = model.snapshot.data, model.rows
    if (formula := model.snapshot.at_new_data) is not None:
        frame = formula.design.frame  # the rows that it kept
        data = dict(frame.items())
        if isinstance(labels, pd.Series) and labels.index.is_unique and len(labels) != len(frame):
            labels = labels.reindex(frame.index)
    if isinstance(labels, str):
        if labels not in data:
            raise ModelError(
                f"{option} must be a label for each row, or the name of an input, but "
                f"{labels!r} is none of the model's ({listed(data) or 'it has none'}). For "
                f"another column of your table, pass {option}=table[{labels!r}]."
            )
        labels = data[labels]
    codes, count = _codes_of(option, labels), len(rows.unit_of_row)
    name, shape = next(iter(rows.shapes.items()))
    if f"{name.removesuffix('_observed')}_unobserved" in model.snapshot.free and len(codes) > count:
        raise ModelError(
            f"{option} has {len(codes)} labels, but only {count} rows have a response. Leave out "
            "the labels of the rows whose response is missing."
        )
    if shape[:1] == codes.shape and np.prod(shape) == count:  # one label for a matrix's whole row
        return np.repeat(codes, count // len(codes))
    if len(codes) != count:
        raise ModelError(
            f"{option} needs a label for each of the {count} observed rows, but has {len(codes)}."
        )
    return codes


def _codes_of(option: str, labels: ArrayLike) -> Indices:
    """Number the labels in order of appearance."""
    codes = pd.factorize(np.asarray(labels, object).ravel())[0]
    if (codes < 0).any():
        raise ModelError(f"{option} has no label in row {np.argmin(codes)} (counting from 0).")
    return np.asarray(codes)


def _joined(partitions: Sequence[Indices]) -> Indices:
    """The finest partition of the rows that each of the given ones refines."""
    joined = partitions[0]
    for other in partitions[1:]:
        if len(other) != len(joined):
            raise ModelError("The models cut the data into rows differently, so share no unit.")
        links = sparse.csr_array((np.ones(len(joined), bool), (other, joined)))
        joined = connected_components(links.T @ links, directed=False)[1][joined]
    return joined


def _joined_labels(one: Indices, other: Indices) -> Indices:
    return np.unique(one * (other.max() + 1) + other, return_inverse=True)[1]


def _is_nested(inner: Indices, outer: Indices) -> bool:
    of_inner = np.zeros(inner.max() + 1, int)
    of_inner[inner] = outer
    return np.array_equal(of_inner[inner], outer)


def require_nested(inner: Indices, outer: Indices, problem: str) -> None:
    """Refuse `outer` labels that differ within one of the `inner` units."""
    if not _is_nested(inner, outer):
        raise ModelError(f"{problem} All the rows of a unit need the same label.")
