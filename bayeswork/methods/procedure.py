"""Replicates of a whole analysis: the user's function builds a new model from each resample."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.errors import BayesworkError, ModelError, listed
from bayeswork.graph.template import Outline, Template
from bayeswork.methods.maximum import maximise_likelihood
from bayeswork.methods.portability import Baselines, portable_inputs
from bayeswork.methods.refitting import require_smooth
from bayeswork.methods.replication import CAUSES, Fitted, Job, Replication, Request, Solved
from bayeswork.methods.resampling import DataSets, Resampler, Scheme, weighted
from bayeswork.methods.units import units_of_table
from bayeswork.numerics.batching import Floats, Indices, stop_if_abandoned, take
from bayeswork.numerics.refit import Refits
from bayeswork.numerics.summit import Status, Summit, maximise
from bayeswork.numerics.units import Units
from bayeswork.source import Part

MAX_STRUCTURES = 16

# Building a model holds the interpreter anyway, and PyTensor's settings are global.
_building = threading.Lock()


@dataclass
class _Known:
    """The first model of some structure, from whose maximum the later ones start."""

    fitted: Fitted
    template: Template


class Procedure(Replication):
    """`build(data)` returns a model, and may look at the data in any way to make it."""

    folds = 200

    def __init__(
        self,
        build: Callable[[Any], pm.Model],
        data: Any,
        scheme: Scheme,
        options: Mapping[str, Any],
    ) -> None:
        if scheme.kind not in (None, "cases"):
            raise ModelError(
                f"A function is rerun on resampled rows, so kind must be 'cases', not "
                f"{scheme.kind!r}. For the other kinds, pass the model that it builds."
            )
        if options.get("weights") is not None:
            raise ModelError("A function is rerun on rows, not weights. Repeat the rows in data.")
        self._arguments = build, data, scheme, options
        self._build, self._options, self._groups = build, options, scheme.groups
        self._data = pd.DataFrame(data) if isinstance(data, Mapping) else data
        if not isinstance(self._data, pd.DataFrame | pd.Series):
            self._data = np.asarray(data)
        self._known: OrderedDict[object, _Known] = OrderedDict()
        self._ran: dict[Request, Floats] = {}

        model = build(self._data.copy())
        self.original = Fitted(*maximise_likelihood(model, **options))
        require_smooth(self.original)
        if isinstance(model, pm.Model):
            self._remember(Outline(model), self.original)
        rows = self.original.model.rows
        self._has_effects = rows.count < len(rows.unit_of_row) and not rows.indivisible
        self._baselines = None
        if isinstance(self._data, pd.DataFrame) and not self._has_effects:
            self._baselines = Baselines(self.original.model.snapshot, self._data)
        units, unit = self._units(scheme)
        self.resampler = Resampler(
            "cases", unit, lambda rng, count: weighted(units, units.draw(rng, count)), units
        )
        self.block = int(np.clip(2**18 // self.original.maximum.objective.cost, 1, 16))

    def values(self, request: Request) -> Floats:
        model = self.original.model
        by_row = [
            n
            for n in request.names
            if n in model.per_row and model.shapes[n][:1] == (model.rows.n,)
        ]
        if by_row:
            raise ModelError(
                f"{listed(by_row)} has a value for each row, and each replicate has other rows. "
                "Use predict(), or a Deterministic on a fixed grid of another length.",
                by_row,
            )
        if request not in self._ran:
            recipe = partial(_measurer, request, *self._arguments)
            values, causes = zip(*self._run(recipe, partial(self.measured, request)), strict=True)
            self._ran[request] = np.vstack(values)
            self.causes = [cause for block in causes for cause in block]
        return self._ran[request].copy()

    def measured(self, request: Request, job: Job) -> tuple[Floats, list[str]]:
        """A job's values, and the causes of its failures."""
        with _building:
            solved, causes = self._attempt(self.data(job), batched=True)
            return self.gathered(request, solved, job[2]), causes

    def solve(self, data: DataSets) -> list[Solved]:
        with _building:
            return self._attempt(data, batched=True)[0]

    def parts(self) -> Iterator[Part]:
        # A model that makes its own copy for new data keeps its knots where no template sees them.
        batched = self.original.model.snapshot.at_new_data is None
        for job in self.jobs:
            yield from (each.part for each in self._attempt(self.data(job), batched)[0])

    def question(self, data: Any, groups: str) -> Any:
        """Only inputs that mean the same in every replicate can be given new values."""
        snapshot = self.original.model.snapshot
        if self.original.model.integrated and groups == "same":
            raise ModelError("Each replicate has groups of its own, so pass groups='new'.")
        if snapshot.at_new_data:
            return self._data if data is None else data
        return portable_inputs(snapshot, len(self._data), self._rebuilt(self.jobs[0]), data)

    def _rebuilt(self, job: Job) -> Iterator[tuple[Indices, pm.Model]]:
        data = self.data(job)
        for position in range(data.count):
            rows, resample = self._resample(data, position)
            try:
                yield rows, self._build(resample)
            except Exception:  # that replicate failed
                continue

    def _units(self, scheme: Scheme) -> tuple[Units, str]:
        rows = self.original.model.rows
        if self._has_effects and not isinstance(scheme.groups, str):
            raise ModelError(
                f"The model's unit is a {rows.unit}, so rows cannot be resampled one by one. Name "
                "the column of the groups with groups=."
            )
        if rows.indivisible and rows.n > rows.count and not {"groups", "block"} & set(scheme.given):
            raise ModelError(
                f"The likelihood of {listed(rows.indivisible)} is one joint term, so its rows are "
                "not independent. Resample runs of them with block=, or clusters with groups=.",
                rows.indivisible,
            )
        return units_of_table(self._data, scheme.strata, scheme.groups, scheme.block)

    def _resample(self, data: DataSets, position: int) -> tuple[Indices, Any]:
        """The rows that were drawn, and the user's table of them."""
        assert data.units is not None
        assert data.counts is not None
        rows, copies = data.units.rows(data.counts[position])
        if isinstance(self._data, np.ndarray):
            return rows, self._data[rows]
        resample = self._data.iloc[rows].reset_index(drop=True)
        if self._has_effects:  # a group drawn twice is two groups, each with an effect of its own
            is_numeric = pd.api.types.is_numeric_dtype(resample[self._groups])
            resample[self._groups] = copies if is_numeric else copies.astype(str)
        return rows, resample

    def _attempt(self, data: DataSets, batched: bool) -> tuple[list[Solved], list[str]]:
        solved: list[Solved] = []
        causes, models = [""] * data.count, dict[int, pm.Model]()
        waiting: dict[object, dict[int, Outline]] = {}

        def from_scratch(position: int) -> Fitted | None:
            try:
                fitted = Fitted(*maximise_likelihood(models[position], **self._options))
            except BayesworkError:
                causes[position] = "no maximum likelihood"
                return None
            refits = _as_refits(fitted.maximum.summit[None])
            solved.append(Solved(fitted, np.array([position]), refits))
            return fitted

        for position in range(data.count):
            stop_if_abandoned()
            _, resample = self._resample(data, position)
            try:
                models[position] = model = self._build(resample.copy())
                outline = Outline(model) if batched and isinstance(model, pm.Model) else None
            except Exception as error:  # it worked on the data, so the resample is at fault
                causes[position] = f"{type(error).__name__} in the function"
                continue
            if self._baselines and self._baselines.is_lost(resample, model):
                causes[position] = "a factor's baseline level missing"
            elif outline and outline.key in self._known:
                waiting.setdefault(outline.key, {})[position] = outline
            elif (fitted := from_scratch(position)) and outline:
                self._remember(outline, fitted)

        for key, outlines in waiting.items():
            left = set(outlines)
            with suppress(ModelError):  # a constant that sets a shape cannot become an argument
                for each, failures in self._together(key, outlines):
                    solved += [each] if len(each.positions) else []
                    left -= {*each.positions.tolist(), *failures}
                    for position, cause in failures.items():
                        causes[position] = cause
            for position in sorted(left):
                from_scratch(position)
        return solved, causes

    def _together(
        self, key: object, by_position: Mapping[int, Outline]
    ) -> Iterator[tuple[Solved, dict[int, str]]]:
        """Solve models of one structure in a batch. Yields nothing if they cannot share a graph."""
        outlines, positions = list(by_position.values()), np.array(list(by_position))
        known = self._known.get(key)
        if known is None or (template := known.template.covering(outlines)) is None:
            return
        self._known.move_to_end(key)
        known.template, maximum = template, known.fitted.maximum
        constants = template.constants_of(outlines)
        responses = {n: np.stack([o.responses[n] for o in outlines]) for n in outlines[0].responses}
        problems = replace(
            maximum.objective, terms=template.loglik, replicated=responses | constants
        )
        starts, which = np.tile(maximum.inside, (len(outlines), 1)), np.arange(len(outlines))
        found = maximise(problems, starts, which, known.fitted.model.space.bounded)
        good = found.status == Status.INTERIOR
        failures = {
            int(position): CAUSES[status]
            for position, status in zip(positions, found.status.tolist(), strict=True)
            if status in (Status.RUNAWAY, Status.FLAT, Status.UNBOUNDED)
        }
        refits, constants = _as_refits(found[good]), take(constants, good)
        yield Solved(known.fitted, positions[good], refits, template.lifted, constants), failures

    def _remember(self, outline: Outline, fitted: Fitted) -> None:
        model = fitted.model
        is_plain = not (model.integrated or model.is_mixture or model.space.discrete)
        if is_plain and fitted.maximum.summit.status == Status.INTERIOR:
            self._known[outline.key] = _Known(fitted, Template(model))
            if len(self._known) > MAX_STRUCTURES:
                self._known.popitem(last=False)


def _as_refits(summit: Summit) -> Refits:
    return Refits(summit.point, summit.status, summit.heading, np.zeros_like(summit.point))


def _measurer(request: Request, *arguments: Any) -> Callable[[Job], tuple[Floats, list[str]]]:
    return partial(Procedure(*arguments).measured, request)
