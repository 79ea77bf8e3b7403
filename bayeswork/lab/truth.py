"""What a study takes to be true, and the data sets that it draws from that."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from bayeswork.errors import ModelError, listed, nearest
from bayeswork.graph.at_values import deterministics_at, is_outside
from bayeswork.graph.compiled import as_pymc, read
from bayeswork.graph.opened import Opened
from bayeswork.graph.quantities import labelled
from bayeswork.graph.snapshot import Snapshot
from bayeswork.graph.with_data import containers, held_covariates, with_data
from bayeswork.methods.maximum import maximise_likelihood
from bayeswork.methods.options import Potentials, require_count
from bayeswork.methods.reporting import estimates
from bayeswork.numerics.batching import Floats, map_draws
from bayeswork.numerics.partial import Partial

type Data = dict[str, NDArray[Any]]
type Generate = Callable[[np.random.Generator, int], Any]

PROBES = 6
#: Held while PyTensor or a user's function runs: neither is safe in threads.
python_lock = threading.RLock()


@dataclass(frozen=True)
class Truth:
    """A model with `values` for its parameters; by default, their MLE on the model's own data.

    Group effects and labels that `values` leaves out are drawn afresh for each data set. The
    covariates stay as they are, unless `inputs(rng, n)` returns new values for the `pm.Data`.
    """

    model: pm.Model
    values: Mapping[str, Any] | None = None
    inputs: Generate | None = field(default=None, kw_only=True)
    potentials: Potentials = field(default=None, kw_only=True)

    def resolved(self) -> Truth:
        """With a checked array for each parameter."""
        model = as_pymc(self.model)
        reading = read(model, self.potentials)
        if self.values is None:
            fitted, maximum = maximise_likelihood(model, potentials=self.potentials)
            free = fitted.quantities(list(fitted.space.values))
            given: Mapping[Any, Any] = free.dataset(estimates(free, maximum.summit)[0])
        else:
            given = self.values
        initial = {name: reading.snapshot.initial[name] for name in reading.space.values}
        # A fit's `estimate` has the Deterministics too, which follow from the rest.
        derived = reading.snapshot.deterministics
        if unknown := [name for name in given if name not in initial and name not in derived]:
            raise ModelError(
                f"The truth gives {listed(unknown)}, but the model's free variables are "
                f"{listed(initial)}.{nearest(unknown[0], initial)}",
                unknown,
            )
        if missing := [n for n in initial if n not in given and n not in reading.latent]:
            raise ModelError(f"The truth needs a value for {listed(missing)}.", missing)
        values = {
            name: true_array(reading.snapshot, name, given[name], example)
            for name, example in initial.items()
            if name in given
        }
        try:
            reading.space.start_from(values)
        except ModelError as error:  # a value on an edge, such as tau = 0, is still a truth
            at = reading.snapshot.initial | values
            if outside := [n for n in error.variables if is_outside(reading.snapshot, n, at)]:
                raise ModelError(
                    f"The true {listed(outside)} is outside its prior's support.", outside
                ) from error
        for name, value in values.items():  # a simplex's transform takes any positive numbers
            kind = getattr(reading.snapshot.transforms[name], "name", None)
            if kind == "simplex" and not np.allclose(value.sum(axis=-1), 1, atol=1e-6, rtol=0):
                raise ModelError(f"The true {name} must sum to 1; got {value}.", [name])
        stated = [name for name in given if name in derived]
        for name, value in deterministics_at(reading.snapshot, stated, values).items():
            if value is None or not np.allclose(
                true_array(reading.snapshot, name, given[name], value * 1.0), value, 1e-3, 1e-8
            ):
                raise ModelError(
                    f"{name} is a Deterministic, and its true value does not follow from the "
                    f"others that are given. Set the free variables: {listed(initial)}.",
                    [name],
                )
        return Truth(model, values, inputs=self.inputs, potentials=self.potentials)


def as_truth(truth: Any) -> Truth | Generate:
    """A model stands for itself at its MLE, and a pair for a model and its values."""
    if isinstance(truth, tuple) and len(truth) == 2:
        truth = Truth(*truth)
    elif isinstance(as_pymc(truth), pm.Model):
        truth = Truth(truth)
    if isinstance(truth, Truth):
        return truth.resolved()
    if not callable(truth):
        raise ModelError(
            "A truth is bw.lab.Truth(model, values), or a function (rng, n) that returns data; "
            f"got {type(truth).__name__}."
        )
    return truth  # type: ignore[no-any-return]


class DataSets(list[Data]):
    """Data sets that several models read, so each column is stacked only once."""

    @cached_property
    def stacked(self) -> dict[str, NDArray[Any]]:
        """The columns that have one shape throughout, with the data sets on a new first axis."""
        alike = [name for name in self[0] if len({each[name].shape for each in self}) == 1]
        return {name: np.array([each[name] for each in self]) for name in alike}


class World:
    """Draws data sets of one size."""

    n: int

    def __init__(self, seed: int) -> None:
        #: A few data sets, on which to find out how a model reads its data.
        self.probes = self.draw(np.random.default_rng([seed, 0]), PROBES)
        first, again = self.probes[0], self.draw(np.random.default_rng([seed, 0]), PROBES)[0]
        if not all(same(first[name], again[name]) for name in first):
            raise ModelError(
                "The truth gave different data from the same seed. Draw only from the rng that "
                "it is given, or the study cannot be repeated or resumed."
            )
        #: The columns that change from one data set to the next.
        self.varying = [n for n in first if not all(same(first[n], p[n]) for p in self.probes)]

    def draw(self, rng: np.random.Generator, count: int) -> list[Data]:
        raise NotImplementedError

    def for_user(self, data: Data) -> Any:
        """A copy of a data set in the form that a user's function expects."""
        is_table = len({each.shape for each in data.values()}) == 1
        if is_table and next(iter(data.values())).ndim == 1:
            return pd.DataFrame(data, copy=True)
        return {name: each.copy() for name, each in data.items()}


def world_of(truth: Truth | Generate, n: int | None, seed: int) -> World:
    """`n` is None for a model's own number of rows."""
    if n is not None:
        require_count("n", n, 1)
    if isinstance(truth, Truth):
        return ModelWorld(truth, n, seed)
    if n is None:
        raise ValueError("A truth that is a function needs a sample size. Pass n=.")
    return FunctionWorld(truth, n, seed)


class FunctionWorld(World):
    """The user's own generator."""

    def __init__(self, generate: Generate, n: int, seed: int) -> None:
        self._generate, self.n = generate, n
        self._example = generate(np.random.default_rng(seed), n)
        super().__init__(seed)
        if not self.varying:
            raise ModelError("The truth gave the same data every time. Draw from its rng.")

    def draw(self, rng: np.random.Generator, count: int) -> list[Data]:
        with python_lock:
            return DataSets(_columns(self._generate(rng, self.n)) for _ in range(count))

    def for_user(self, data: Data) -> Any:
        if not isinstance(self._example, pd.DataFrame):
            return {name: each.copy() for name, each in data.items()}
        factors = self._example.select_dtypes("category").dtypes
        # Levels that the truth declares are kept; those that it inferred may differ next time.
        return pd.DataFrame(data, copy=True).astype(
            {n: kind for n, kind in factors.items() if np.isin(data[n], kind.categories).all()}
        )


class ModelWorld(World):
    """Simulates from a model. `also` names free variables to draw and return with the data."""

    def __init__(self, truth: Truth, n: int | None, seed: int, also: Sequence[str] = ()) -> None:
        self.truth, self.values = truth, dict(truth.values or {})
        model, reading = truth.model, read(truth.model, truth.potentials)
        own = rows_in(reading.responses)
        self.n, inputs = n or own, {}
        if truth.inputs:
            inputs = _columns(truth.inputs(np.random.default_rng(seed), self.n))
            if unknown := [name for name in inputs if name not in reading.snapshot.data]:
                raise ModelError(
                    f"inputs returns {listed(unknown)}, but the model's pm.Data are "
                    f"{listed(reading.snapshot.data) or 'none'}.",
                    unknown,
                )
        if self.n != own and (held := held_covariates(model, inputs, own)):
            raise ModelError(
                f"The truth has {own} rows of {listed(held)}, so it cannot make data sets of "
                f"{self.n}. Name each covariate with pm.Data, and pass Truth(..., inputs=), a "
                "function (rng, n) that draws them."
            )
        if inputs or self.n != own:
            resized = {
                name: np.resize(y, (self.n, *y.shape[1:]))
                for name, y in reading.responses.items()
                if y.shape[:1] == (own,)
            }
            reading = read(with_data(model, inputs | resized), truth.potentials)
        self.opened, self.responses = Opened.by_name(reading, inputs), list(reading.responses)
        self._fixed = {
            name: array
            for name, array in reading.snapshot.data.items()
            if array.shape[:1] == (self.n,) and name not in containers(model).values()
        }
        self._simulator, self._needs = self.opened.simulator(self.values, [*also, *self.responses])
        super().__init__(seed)

    def draw(self, rng: np.random.Generator, count: int) -> list[Data]:
        with python_lock:
            inputs = self.truth.inputs
            given = [_columns(inputs(rng, self.n)) for _ in range(count)] if inputs else [{}]
            drawn = self._simulator.draw(rng, self._at(self._needs, given), count)
        return DataSets(
            self._fixed | given[i % len(given)] | {name: y[i] for name, y in drawn.items()}
            for i in range(count)
        )

    def mean(self, datasets: Sequence[Data]) -> Floats:
        """The response's true mean in each row of each data set."""
        if self._mean is None:
            raise ModelError(
                "The truth's mean has no formula, or depends on effects that are drawn afresh. "
                "Pass mean=, a function of the data."
            )
        return np.asarray(self._at(self._mean, datasets))

    def true_values(self) -> dict[str, xr.DataArray]:
        """The parameters, and the Deterministics that follow from them alone."""
        model, found = self.opened.joint, dict(self.values)
        draws = {n: np.asarray(v)[None] for n, v in (model.snapshot.initial | found).items()}
        for name in model.deterministics:
            graph = model.snapshot.deterministics[name]
            if name not in model.per_row and model.snapshot.uses([graph]) <= self.values.keys():
                quantities = model.quantities(name)
                first, second = (
                    self.opened.quantities_at(quantities, self._arguments(each)).evaluate(draws)
                    for each in self.probes[:2]
                )
                if same(first, second):
                    found[name] = first.reshape(model.shapes[name])
        return {name: labelled(model.snapshot, name, each) for name, each in found.items()}

    @cached_property
    def _mean(self) -> Partial | None:
        return self.opened.mean(self.responses[0], self.values)

    def _arguments(self, data: Data) -> Data:
        own = self.opened.arguments
        return {name: np.asarray(data.get(name, each), each.dtype) for name, each in own.items()}

    def _at(self, function: Partial, datasets: Sequence[Data]) -> Any:
        each = [self._arguments(data) for data in datasets]
        stacked = {name: np.stack([one[name] for one in each]) for name in each[0]}
        return map_draws(Partial(function, self.values), stacked, 8 * self.n)


def rows_in(responses: Mapping[str, NDArray[Any]]) -> int:
    """The length of the first response."""
    if not responses:
        raise ModelError("The model has no observed variable, so there are no data to simulate.")
    return len(np.atleast_1d(next(iter(responses.values()))))


def same(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether two columns are equal, missing values included."""
    return first is second or np.array_equal(first, second, equal_nan=first.dtype.kind == "f")


def _columns(data: Any) -> Data:
    if not isinstance(data, Mapping | pd.DataFrame):
        raise ModelError(
            "A function that generates data must return a dict of arrays or a DataFrame, such as "
            f"{{'x': x, 'y': y}}; got {type(data).__name__}."
        )
    return {name: np.array(values) for name, values in data.items()}


def true_array(snapshot: Snapshot, name: str, value: Any, example: NDArray[Any]) -> NDArray[Any]:
    """A true value as an array like `example`. One that has labels is matched by them."""
    own, given = labelled(snapshot, name, example), value
    if isinstance(value, Mapping):
        value = pd.Series(value)
    if isinstance(value, pd.Series | pd.DataFrame):
        value = xr.DataArray(value)
    if isinstance(value, xr.DataArray) and value.ndim == own.ndim:
        value = value.transpose(*own.dims) if {*value.dims} == {*own.dims} else value
        for ours, theirs in zip(own.dims, value.dims, strict=True):
            wanted, found = own.get_index(ours), value.get_index(theirs)
            if wanted.equals(found) or any(
                each.equals(pd.RangeIndex(len(each))) for each in (wanted, found)
            ):
                continue  # positions are no labels
            if not found.is_unique or not wanted.isin(found).all():
                raise ModelError(
                    f"The true {name} is labelled {listed(found)}, but the model's is labelled "
                    f"{listed(wanted)}.",
                    [name],
                )
            value = value.isel({theirs: found.get_indexer(wanted)})
    array = np.asarray(value, float)
    if array.shape not in (example.shape, ()) or not np.isfinite(array).all():
        raise ModelError(
            f"The true {name} must be finite, with shape {example.shape}; got {given!r}.", [name]
        )
    if example.dtype.kind != "f" and (array % 1).any():
        raise ModelError(f"The true {name} must be a whole number; got {given!r}.", [name])
    return np.broadcast_to(array, example.shape).astype(example.dtype)
