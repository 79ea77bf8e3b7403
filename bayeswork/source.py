"""What a fit keeps so that it can compute something new: its model, and parameter values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.quantities import Draws, Lifted, Quantities
from bayeswork.numerics.batching import Floats, Indices
from bayeswork.numerics.bootstrap_intervals import spread_of
from bayeswork.numerics.draws import count_of


@dataclass(frozen=True)
class Part:
    """Draws that all belong to one model."""

    model: CompiledModel
    draws: Draws
    #: The draws that their data did not pin down, and values that would have served as well.
    loose: Indices = field(default_factory=lambda: np.zeros(0, int))
    alternatives: tuple[Draws, ...] = ()
    #: Constants of the model that differ from draw to draw. `draws` holds their values.
    lifted: Lifted = field(default_factory=dict)

    def __len__(self) -> int:
        return count_of(self.draws)

    def measure(self, function: Callable[[Draws], Floats]) -> Floats:
        """A row of values for each draw, with NaN for those that its data leave undecided."""
        values = function(self.draws)
        for alternative in self.alternatives:
            own = values[self.loose]
            whole = np.delete(values, self.loose, axis=0)
            noise = 1e-4 * np.nan_to_num(
                spread_of((whole if len(whole) > 9 else values).T)
            ) + 1e-10 * np.abs(own)
            with np.errstate(invalid="ignore"):
                values[self.loose] = np.where(
                    abs(function(alternative) - own) <= noise, own, np.nan
                )
        return values


@dataclass(frozen=True)
class Source:
    """The model and the draws behind a fit."""

    model: CompiledModel
    #: The parameter values to predict from, one a row. For an MLE there is just the one.
    draws: Draws
    #: The same fit, reporting other quantities.
    describe: Callable[[Quantities], Any]
    #: Whether each row stands for several individuals.
    is_weighted: bool = False
    #: The one draw that is the estimate; None where the estimate is an average over draws.
    estimate: Draws | None = None
    #: For an MLE, draws from its normal approximation.
    approximation: Draws | None = None
    #: Every draw, where `draws` cannot hold them all: some are partial, or of other models.
    all_parts: Callable[[], Iterable[Part]] | None = None
    #: How many draws had no estimate at all, and so are in no part.
    lost: int = 0
    #: The estimate, moved a hundredth of an SE in each direction that the draws cannot vary in.
    unvaried: Draws | None = None
    #: Checks the (data, groups) of a prediction, and returns the data to use.
    question: Callable[[Any, str], Any] = lambda data, groups: data
    #: The other models that `all_parts` may be of.
    rivals: Sequence[CompiledModel] = ()

    def parts(self) -> Iterable[Part]:
        """Every draw, by model."""
        return self.all_parts() if self.all_parts else [Part(self.model, self.draws)]
