"""The losses by which bagging is judged and bumping chooses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeswork.errors import listed
from bayeswork.numerics.batching import Floats

#: A name, or a function of the responses and their predictions that gives each row's loss.
type Loss = str | Callable[[Any, Any], Any]

LOSSES: dict[str, Callable[[Any, Any], Any]] = {
    "squared": lambda y, predicted: np.subtract(y, predicted, dtype=float) ** 2,
    "absolute": lambda y, predicted: np.abs(np.subtract(y, predicted, dtype=float)),
    "misclassified": lambda y, predicted: y != predicted,
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Chosen:
    """The fit with the least loss."""

    #: Each fit's total loss on the original data, the original fit's first; NaN where one failed.
    losses: Floats

    @property
    def loss(self) -> float:
        """The chosen fit's total loss on the original data."""
        return float(np.nanmin(self.losses))

    @property
    def original_loss(self) -> float:
        """The same for the fit to the original data."""
        return float(self.losses[0])


def _most_probable_is_wrong(y: Any, means: Floats) -> Any:
    if not np.isin(y, (0, 1)).all():
        raise ValueError("loss='misclassified' needs a binary or categorical response.")
    return y != (means > 0.5) if y.ndim == 1 else y.argmax(axis=1) != means.argmax(axis=1)


def loss_function(loss: Loss, *, of_means: bool = False) -> Callable[[Any, Any], Floats]:
    """A function that gives one number for each row. A model predicts means, and not classes."""
    if not callable(loss) and loss not in LOSSES:
        raise ValueError(f"loss must be a function, or {listed(map(repr, LOSSES))}; got {loss!r}.")
    loss = _most_probable_is_wrong if of_means and loss == "misclassified" else loss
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
