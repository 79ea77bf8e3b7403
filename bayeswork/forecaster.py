"""Carries parameter draws through a model to the rows that the user asked about."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.errors import Finding, ModelError, listed
from bayeswork.graph.at_inputs import AtInputs
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.families import with_missing_rows
from bayeswork.graph.input_checks import in_range, require_row_by_row
from bayeswork.graph.marginal import MarginalModel
from bayeswork.graph.new_inputs import named_inputs
from bayeswork.graph.prior import known_latent
from bayeswork.graph.quantities import Draws, Quantities
from bayeswork.numerics.batching import Floats, Mask, map_draws, take
from bayeswork.numerics.partial import Partial
from bayeswork.source import Part, Source

# Numbers held at once, and how many new observations are simulated where that is slow or quick.
BLOCK_CELLS = 2**22
FEW, MANY = 4000, 40_000


class Block(NamedTuple):
    """Some rows' means and new observations. Each has the axes (draw, row, ...)."""

    means: Floats
    new: Floats


class _Target(NamedTuple):
    graph: AtInputs
    inputs: Mapping[str, Any]
    rows: int
    fresh: list[str]


class Forecaster:
    """One question: a `response` at the rows of `data`, for the same `groups` or new ones."""

    def __init__(
        self,
        model: CompiledModel,
        data: Any,
        response: str | None,
        groups: str,
        rng: np.random.Generator,
        rivals: Sequence[CompiledModel] = (),
    ) -> None:
        if groups not in ("same", "new"):
            raise ValueError(f"groups must be 'same' or 'new'; got {groups!r}.")
        responses = model.responses
        response = f"{response}_observed" if f"{response}_observed" in responses else response
        if (response is None and len(responses) != 1) or response not in (None, *responses):
            raise ModelError(
                f"Say which observed variable to predict with response=; the model has "
                f"{listed(responses) or 'none'}."
            )
        self.response = response or next(iter(responses))
        rows, family = model.without([]).rows, model.snapshot.family(self.response)
        if (
            self.response in rows.indivisible
            and rows.n > rows.count
            and "Multinomial" not in family
        ):
            raise ModelError(
                f"The rows of {self.response} depend on one another, as in a time series or a "
                "Gaussian process, so each needs a forecast given the others. Use PyMC's own "
                "conditional for that, with this fit's tree.",
                [self.response],
            )
        if isinstance(data, pm.Model):
            data = _as_inputs(model, self.response, data)
        self._position = list(responses).index(self.response)
        self._data, self._groups, self._rng = data, groups, rng
        self._target = lru_cache(16)(self._make_target)
        self._source_model, self._models = model, [model, *rivals]
        if isinstance(data, pm.Model) and rivals:
            raise ModelError("There are several models, so give the new inputs as data.")

        target, snapshot = self._target(model), model.snapshot
        index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(target.rows)
        given = data if isinstance(data, pd.DataFrame | Mapping) else target.graph.snapshot.data
        y = with_missing_rows(snapshot, self.response)[1]
        self.inputs = _columns(given, target.rows, but=y).set_axis(
            pd.Index(index, tupleize_cols=False)
        )
        self.observed = _columns(snapshot.data | {self.response: y}, len(np.atleast_1d(y)))
        self.findings: list[Finding] = []
        if snapshot.family(self.response) == "Censored":
            message = f"{self.response} is predicted as it would be without censoring."
            self.findings.append(Finding("uncensored", (self.response,), message))

    def has_mean(self, model: CompiledModel) -> bool:
        """Whether the response's mean has a formula."""
        return self._target(model).graph.has_mean

    def elements(self, model: CompiledModel) -> list[Sequence[Any]]:
        """The elements of one row's mean, if it has several, by name if the model names them."""
        graph = self._target(model).graph
        if not graph.mean_shape:
            return []
        return [graph.element_labels() or range(math.prod(graph.mean_shape))]

    def draws_effects(self, model: CompiledModel) -> bool:
        """Whether the groups' own effects must be put back into a likelihood fit."""
        return any(name not in self._target(model).fresh for name in model.integrated)

    def means(self, part: Part) -> Iterator[Floats]:
        """The mean for each draw, a block of rows at a time. Effects are at their modes."""
        part = self._at_modes(part)
        for mean, _, rows in self._functions(part, len(part)):
            yield part.measure(partial(_rows, mean, rows))

    def quantities(self, source: Source) -> Iterator[tuple[Quantities, int]]:
        """The means as quantities that a fit can describe, and how many are not padding."""
        size = math.prod(self._target(source.model).graph.mean_shape)
        for mean, _, rows in self._functions(Part(source.model, source.draws), FEW):
            yield Quantities.of_function(source.model.space, mean), rows * size

    def blocks(
        self, part: Part, for_band: Draws | None = None, repeat: bool = True
    ) -> Iterator[Block]:
        """`for_band` takes the place of the part's draws for the mean, but not for new data."""
        target, model = self._target(part.model), part.model
        has_effects = self.draws_effects(model)
        is_quick = target.graph.is_quick and not (has_effects or target.fresh)
        wanted = int(np.clip(BLOCK_CELLS // target.rows, FEW, MANY)) if is_quick else FEW
        copies = np.tile(np.arange(len(part)), -(-wanted // len(part)) if repeat else 1)
        for_mean = self._with_effects(model, for_band if for_band and has_effects else part.draws)
        for_new = self._with_effects(model, take(dict(part.draws), copies))
        for_new |= self._fresh_effects(target, for_new)
        at_modes = self._at_modes(part) if part.alternatives else None

        first = 0
        for mean, arguments, rows in self._functions(replace(part, draws=for_mean), len(copies)):
            means = _rows(mean, rows, {n: v for n, v in for_mean.items() if n not in target.fresh})
            drawn = map_draws(arguments, for_new, rows)
            if repeat and self._data is not None:  # one resample's model may be undefined alone
                self._require_defined(target.graph.undefined(drawn, rows), first)
            first += rows
            new = target.graph.draw(self._rng, drawn, rows).astype(float, copy=False)
            if at_modes:
                found = at_modes.measure(partial(_rows, mean, rows))
                undecided = np.isnan(found) & ~np.isnan(means)
                means[undecided] = np.nan
                new[undecided.reshape(len(part), rows, -1).any(axis=2)[copies]] = np.nan
            yield Block(means, new)

    def _require_defined(self, undefined: Mask, first: int) -> None:
        if undefined.any():
            row = self.inputs.iloc[first + undefined.argmax()]
            where = listed(f"{name} is {value}" for name, value in row.items())
            raise ModelError(
                f"The model of {self.response} is undefined in row {row.name} of the new data"
                f"{where and ', where '}{where}, as the logarithm of a negative number would be.",
                [self.response],
            )

    def _functions(self, part: Part, draws: int) -> Iterator[tuple[Partial, Partial, int]]:
        target = self._target(part.model)
        most = max(BLOCK_CELLS // (draws * math.prod(target.graph.mean_shape)), 1)
        known = [name for name in part.draws if name in part.model.snapshot.values]
        return target.graph.blocks(target.inputs, target.rows, most, known, part.lifted)

    def _at_modes(self, part: Part) -> Part:
        def kept(draws: Draws) -> Draws:
            draws = self._with_effects(part.model, draws, at_modes=True)
            return {n: v for n, v in draws.items() if n not in self._target(part.model).fresh}

        alternatives = tuple(map(kept, part.alternatives))
        return replace(part, draws=kept(part.draws), alternatives=alternatives)

    def _with_effects(
        self, model: CompiledModel, draws: Draws, at_modes: bool = False
    ) -> dict[str, Any]:
        if not (isinstance(model, MarginalModel) and self.draws_effects(model)):
            return dict(draws)
        return model.with_effects(draws, None if at_modes else self._rng)

    def _fresh_effects(self, target: _Target, draws: Draws) -> dict[str, Any]:
        return target.graph.draw_effects(self._rng, draws) if target.fresh else {}

    def _make_target(self, model: CompiledModel) -> _Target:
        reading, snapshot, data = model, model.snapshot, self._data
        latent = list(model.integrated)
        latent += known_latent(model) if not latent or self._groups == "new" else []
        # A label belongs to one row of the data, so a prediction never keeps it.
        is_label = {name: snapshot.values[name].dtype != "float64" for name in latent}
        fresh = [name for name in snapshot.free if name in latent]
        fresh = [name for name in fresh if self._groups == "new" or is_label[name]]

        if isinstance(data, pm.Model) and model is not self._source_model:
            raise ModelError("Each replicate has its own model, so give the new inputs as data.")
        if snapshot.at_new_data and data is not None and not isinstance(data, pm.Model):
            options = {"new_groups": True} if self._groups == "new" else {}
            data = snapshot.at_new_data(_as_frame(data), **options)
        if isinstance(data, pm.Model):
            reading = read(data, model.roles)
            snapshot, data = reading.snapshot, None
            _require_same_parameters(model, snapshot, but=fresh)
            fresh = [name for name in fresh if name in snapshot.free]
        response = list(snapshot.responses)[self._position]
        inputs, count, has_new_rows = named_inputs(
            snapshot, response, data, [m.snapshot for m in self._models]
        )
        graph = AtInputs.of(reading, response, inputs, fresh)
        if has_new_rows and not graph.is_row_by_row:
            require_row_by_row(graph)
            graph.is_row_by_row = True
        return _Target(graph, in_range(graph, inputs), count, fresh)


def _as_frame(data: Any) -> pd.DataFrame:
    is_one_row = isinstance(data, Mapping) and all(np.ndim(each) == 0 for each in data.values())
    return pd.DataFrame([data] if is_one_row else data)


def _as_inputs(model: CompiledModel, response: str, other: pm.Model) -> Any:
    """Another model's `pm.Data`, if they say it all: then training means and SDs are kept."""
    snapshot, theirs = model.snapshot, read(other, model.roles).snapshot
    data = {name: array for name, array in theirs.data.items() if name in snapshot.data}
    with suppress(ModelError):
        inputs, count, has_new_rows = named_inputs(snapshot, response, data, [])
        if has_new_rows and count == len(np.atleast_1d(theirs.responses.get(response, ()))):
            require_row_by_row(AtInputs.of(model, response, inputs, []))
            return data
    return other


def _rows(mean: Partial, rows: int, draws: Draws) -> Floats:
    [values] = map_draws(mean, dict(draws), rows)
    return np.asarray(values.reshape(len(values), -1, *values.shape[3:])[:, :rows])


def _columns(arrays: Any, count: int, but: Any = None) -> pd.DataFrame:
    columns = {name: np.asarray(array) for name, array in arrays.items()}
    return pd.DataFrame(
        {
            name: column
            for name, column in columns.items()
            if column.shape == (count,) and not np.array_equal(column, but)
        },
        index=range(count),
    )


def _require_same_parameters(model: CompiledModel, other: Any, but: list[str]) -> None:
    ours, theirs = (
        {
            name: value.shape
            for name, value in snapshot.initial.items()
            if name not in but and not name.endswith("_unobserved")
        }
        for snapshot in (model.snapshot, other)
    )
    if differing := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        raise ModelError(
            f"The model to predict from must have the fitted model's variables, with the same "
            f"shapes, but {listed(differing)} differs.",
            differing,
        )
