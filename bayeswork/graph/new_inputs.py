"""Checks the values that a user gives for a model's named inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeswork.errors import ModelError, listed, nearest
from bayeswork.graph.families import with_missing_rows
from bayeswork.graph.snapshot import Snapshot


def named_inputs(
    snapshot: Snapshot, response: str, data: Any, everyone: Sequence[Snapshot]
) -> tuple[dict[str, NDArray[Any]], int, bool]:
    """The new values by name, how many rows there are, and whether those rows are new.

    `everyone` holds all the models that are asked the same question; each takes what it needs.
    """
    length = len(np.atleast_1d(with_missing_rows(snapshot, response)[1]))
    if data is None:
        return {}, length, False
    known = {n: a for s in [*everyone, snapshot] for n, a in (s.data | s.responses).items()}
    # Users pass a placeholder for the response, as PyMC's own prediction needs one.
    y = known.pop(response)
    spare = {name for name, array in known.items() if np.array_equal(array, y)}
    if not isinstance(data, Mapping | pd.DataFrame):
        raise ModelError(
            f"data must be a dict or DataFrame of new values for the model's pm.Data "
            f"({listed(known) or 'it has none'}); got {type(data).__name__}."
        )
    # In pm.Model(name="m") the inputs are called m::x.
    full = {name.rpartition("::")[2]: name for name in known} | {name: name for name in known}
    unknown = [
        str(name)
        for name in data
        if name not in full and name not in (response, response.removesuffix("_observed"))
    ]
    if (unknown and isinstance(data, Mapping)) or not any(name in full for name in data):
        raise _no_input(unknown, list(known))
    given = {full[name]: data[name] for name in data if name in full}
    inputs = {
        name: _like(known[name], name, values)
        for name, values in given.items()
        if name not in spare or pd.notna(np.asarray(values)).all()
    }
    by_row = [name for name in inputs if known[name].shape[:1] == (length,)]
    counts = {len(inputs[n]) for n in by_row if inputs[n].ndim == known[n].ndim}
    count = max(counts, default=1 if by_row else length)
    if len(counts - {1}) > 1 or 0 in counts:
        sizes = listed(f"{name} has {len(np.atleast_1d(inputs[name]))}" for name in by_row)
        raise ModelError(f"The inputs need the same number of rows, but {sizes}.", by_row)
    for name, array in inputs.items():
        shape = (count, *known[name].shape[1:]) if name in by_row else known[name].shape
        if array.shape not in (shape, shape[1:], (1, *shape[1:]), ()):
            raise ModelError(f"{name} has shape {array.shape}, but needs {shape}.", [name])
        inputs[name] = np.broadcast_to(array, shape)
    own = {n: a for n, a in inputs.items() if n in snapshot.data or n in snapshot.responses}
    return own, count, bool(by_row)


def _no_input(unknown: list[str], known: list[str]) -> ModelError:
    if not known:
        return ModelError(
            "Only what is named with pm.Data can take new values, and the model has none. Put "
            "its covariates in pm.Data, or build the same model at the new inputs, with any "
            "response, and pass that as the data.",
            unknown,
        )
    hint = nearest(unknown[0], known) if unknown else ""
    return ModelError(
        f"The model has no input called {listed(unknown) or 'anything given'}.{hint} Only what is "
        f"named with pm.Data can take new values, and it has {listed(known)}.",
        unknown,
    )


def _like(original: NDArray[Any], name: str, values: Any) -> NDArray[Any]:
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} must hold numbers, as in the model: {error}", [name]) from error
    if np.isnan(numbers).any():
        row = np.argwhere(np.isnan(np.atleast_1d(numbers)))[0, 0]
        raise ModelError(f"{name} is missing in row {row} (counting from 0).", [name])
    with np.errstate(invalid="ignore"):
        cast = numbers.astype(original.dtype)
    # A covariate that happened to be whole in the data may take any value.
    return cast if original.dtype.kind == "f" or (cast == numbers).all() else numbers
