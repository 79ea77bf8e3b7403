"""A user's own function of the estimates, reported beside the model's quantities."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bayeswork.errors import ModelError, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.quantities import Draws, Lifted, Quantities
from bayeswork.numerics.batching import Floats, stop_if_abandoned

#: Takes {name: array}, and returns a number, an array, or a dict of those.
type Statistic = Callable[[Mapping[str, NDArray[Any]]], Any]


class WithStatistic(Quantities):
    """The model's `reported` quantities, and then the statistic's values."""

    def __init__(
        self, model: CompiledModel, reported: Quantities, statistic: Statistic, example: Draws
    ) -> None:
        self._reported, self._statistic = reported, statistic
        # A Deterministic with a value for each row is computed only if the statistic reads it.
        trial = Estimates(model, example)
        self._shapes = {name: value.shape for name, value in self._results(trial.at(0)).items()}
        self._read = model.quantities([*model.quantities().shapes, *trial.read])
        if clash := [name for name in self._shapes if name in model.shapes]:
            raise ModelError(f"statistic returns {listed(clash)}, a name that the model uses.")
        shapes = reported.shapes | self._shapes
        super().__init__(model.space, dict.fromkeys(shapes), shapes)

    @property
    def in_graph(self) -> Quantities:
        return self._reported

    def evaluate(self, draws: Draws) -> Floats:
        flat = self._read.evaluate(draws)
        arrays = {
            name: flat[:, self._read.owners == name].reshape(-1, *shape)
            for name, shape in self._read.shapes.items()
        }
        own = np.empty((len(flat), sum(map(math.prod, self._shapes.values()))))
        for i in range(len(flat)):
            stop_if_abandoned()
            results = self._results({name: array[i] for name, array in arrays.items()})
            if (shapes := {name: value.shape for name, value in results.items()}) != self._shapes:
                raise ModelError(
                    f"statistic must always return the same shapes, but gave {self._shapes} and "
                    f"then {shapes}."
                )
            own[i] = np.concatenate([results[name].ravel() for name in self._shapes])
        return np.hstack([self._reported.evaluate(draws), own])

    def lifting(self, lifted: Lifted) -> Self:
        other = copy.copy(self)
        other._reported, other._read = self._reported.lifting(lifted), self._read.lifting(lifted)
        return other

    def _results(self, estimates: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
        try:
            with np.errstate(all="ignore"):
                result = self._statistic(estimates)
        except (KeyError, AttributeError) as error:
            raise ModelError(
                f"statistic raised {type(error).__name__}: {error}. It is given one dict of NumPy "
                f"arrays, with the keys {listed(estimates, 30)}."
            ) from error
        named = result if isinstance(result, Mapping) else {"statistic": result}
        if not named or any(np.asarray(v).dtype.kind not in "biuf" for v in named.values()):
            raise ModelError(
                f"statistic must return a number, an array or a dict of those; got {result!r}."
            )
        return {str(name): np.asarray(value, float) for name, value in named.items()}


class Estimates:
    """All of a model's quantities at some draws, each computed when it is first read."""

    def __init__(self, model: CompiledModel, draws: Draws) -> None:
        self._model, self._draws = model, draws
        self.names = [*model.space.values, *model.deterministics]
        self.read: dict[str, Floats] = {}

    def at(self, draw: int) -> Mapping[str, NDArray[Any]]:
        """One draw's values, by name."""
        return _OneDraw(self, draw)

    def of(self, name: str) -> Floats:
        if name not in self.names:
            raise KeyError(name)
        if name not in self.read:
            values = self._model.quantities(name).evaluate(self._draws)
            self.read[name] = values.reshape(-1, *self._model.shapes[name])
        return self.read[name]


class _OneDraw(Mapping[str, NDArray[Any]]):
    def __init__(self, estimates: Estimates, draw: int) -> None:
        self._estimates, self._draw = estimates, draw

    def __getitem__(self, name: str) -> Any:
        return self._estimates.of(name)[self._draw].copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._estimates.names)

    def __len__(self) -> int:
        return len(self._estimates.names)
