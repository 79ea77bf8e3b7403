"""Says where in the user's data a term of the log-likelihood comes from."""

from contextlib import suppress
from typing import SupportsIndex

import numpy as np

from bayeswork.errors import ModelError
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.families import with_missing_rows


def place_of(model: CompiledModel, term: SupportsIndex, is_group: bool) -> tuple[str, str]:
    """The variable, and words for the row: its label if it has one, and else its position."""
    snapshot = model.snapshot
    name, position = model.rows.locate(term)
    if name.endswith("_observed"):  # count the rows with a missing response too
        with suppress(ModelError):
            position = np.flatnonzero(~np.isnan(with_missing_rows(snapshot, name)[1]))[position]
            name = name.removesuffix("_observed")
    dims = snapshot.dims.get(name, ())
    labels = snapshot.coords.get(dims[0]) if len(dims) == 1 else None
    row = f"row {position} of {name} (counting from 0)"
    if labels is not None and position < len(labels):
        row = f"the row of {name} labelled {labels[position]}"
    return name, f"the group that begins at {row}" if is_group else row
