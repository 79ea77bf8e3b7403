"""What of a result is saved: its data, but neither its model nor anything that computes."""

import copy
import dataclasses
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayeswork.errors import ModelError
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.quantities import Draws
from bayeswork.numerics.batching import map_draws, take
from bayeswork.results import PosteriorFit

#: The fields that hold a model.
LIVE = ("source", "around", "refinements", "fit")
#: The fields that compute something when called, and are stored as its result.
LAZY = ("diagnose", "explain")


class Deferred:
    """Stands for an object that is made when first used."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    @cached_property
    def _made(self) -> Any:
        return self._make()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # notebooks and copy probe for such names
            raise AttributeError(name)
        return getattr(self._made, name)


class Detached(Deferred):
    """Stands for the model in a loaded result, and keeps what `bw.load` needs to put it back."""

    def __init__(self, saved: Any = None) -> None:
        super().__init__(_ask_for_the_model)
        self.saved = saved


def fields_of(result: Any) -> dict[str, Any]:
    """A dataclass's fields, in a form that can be stored."""
    fields = {f.name: getattr(result, f.name) for f in dataclasses.fields(result) if f.init}
    stored = {name: None if name in LIVE else value for name, value in fields.items()}
    stored |= {name: fields[name]() for name in LAZY if name in fields}
    if isinstance(result, PosteriorFit):
        source: Any = result.source
        stored["source"] = (
            source.saved
            if isinstance(source, Detached)
            else {"draws": source.draws, "check": fingerprint(source.model, source.draws)}
        )
    return stored


def maker_of(kind: type) -> Callable[..., Any]:
    """The inverse of `fields_of`."""

    def make(**fields: Any) -> Any:
        fields |= {name: Detached(fields[name]) for name in LIVE if name in fields}
        fields |= {name: partial(copy.copy, fields[name]) for name in LAZY if name in fields}
        return kind(**fields)

    return make


def fingerprint(model: CompiledModel, draws: Draws) -> float:
    """The log posterior at the first draw, which nearly any change to model or data would move."""
    first = take({name: draws[name] for name in model.space.values}, np.s_[:1])
    [point] = map_draws(model.space.unconstrain, first, model.space.size)
    return float(model.log_posterior(point, {}).sum())


def _ask_for_the_model() -> None:
    raise ModelError(
        "This analysis was loaded without its model, so it can be shown but cannot compute "
        "anything new. Load it with bw.load(path, model=model)."
    )
