"""The losses by which bagging is judged and bumping chooses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayeswork.errors import listed
from bayeswork.numerics.batching import Floats

#: A name, or a function of the responses and their predictions that gives each row's loss.
type Loss = str | Callable[[Any, Any], Any]

LOSSES: dict[str, Callable[[Any, Any], Any]] = {
    "squared": lambda y, predicted: (y - predicted) ** 2,
    "absolute": lambda y, predicted: np.abs(y - predicted),
    "misclassified": lambda y, predicted: y != predicted,
}


def loss_function(loss: Loss) -> Callable[[Any, Any], Floats]:
    """A function that gives one number for each row."""
    if not callable(loss) and loss not in LOSSES:
        raise ValueError(f"loss must be a function, or {listed(map(repr, LOSSES))}; got {loss!r}.")
    function = loss if callable(loss) else LOSSES[loss]

    def by_row(y: Any, predicted: Any) -> Floats:
        losses = np.asarray(function(y, predicted), float)
        if losses.shape[:1] != (len(y),):
            raise ValueError(
                f"loss(y, predicted) must give a value for each of the {len(y)} rows, such as "
                f"abs(y - predicted); it gave shape {losses.shape}."
            )
        return np.asarray(losses.reshape(len(y), -1).sum(axis=1))

    return by_row
