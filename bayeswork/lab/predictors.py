"""Fits anything that predicts a mean to many data sets, and predicts from each fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Protocol

import jax
import numpy as np

from bayeswork.errors import BayesworkError, ModelError, listed
from bayeswork.graph.opened import at_arguments
from bayeswork.lab.candidate import Candidate, Reading, first_sentence
from bayeswork.lab.fitting import Fitter, One
from bayeswork.lab.truth import Data, World, python_lock, same
from bayeswork.methods.bagging import bag
from bayeswork.methods.estimators import Ensemble, is_estimator
from bayeswork.methods.mle import mle
from bayeswork.methods.options import job_seed, require_count
from bayeswork.methods.reporting import natural
from bayeswork.methods.resampling import Scheme, resampler
from bayeswork.numerics.batching import Floats, map_draws, stop_if_abandoned, take
from bayeswork.numerics.bootstrap_intervals import MAX_FAILED_SHARE
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.summit import Status

type Stream = Callable[[int], np.random.Generator]
#: For each training set, its fit's means at the common points and at its test set; or why none.
type Predictions = list[tuple[Floats, Floats] | str]


@dataclass(frozen=True)
class Bagged:
    """For `bias_variance`: a model or an estimator, averaged over its fits to `draws` resamples."""

    model: Any
    draws: int = 50

    def __post_init__(self) -> None:
        require_count("draws", self.draws, 2)


class Predictor(Protocol):
    def __call__(self, train: list[Data], test: list[Data], stream: Stream) -> Predictions: ...


def predictor_of(
    given: Any, world: World, response: str, points: Sequence[Data], reading: Reading
) -> Predictor:
    """`points` are data sets, at whose rows every fit is to predict."""
    model, draws = (given.model, given.draws) if isinstance(given, Bagged) else (given, 0)
    if is_estimator(model):
        return _Estimator(model, draws, response, points)
    fitter = Fitter(Candidate(model, world, reading))
    observed = list(fitter.model.responses.values())
    if len(observed) != 1 or not np.array_equal(observed[0], world.probes[0][response]):
        raise ModelError(f"It must observe {response} as it is, and nothing else.")
    quick = fitter.candidate.shares_reading and not fitter.model.integrated and fitter.carries_over
    [name] = fitter.model.responses
    mean = fitter.candidate.opened.mean(name, fitter.model.space.values) if quick else None
    batches = fitter.candidate.pose(points)[0] if mean else []
    _ = fitter.model.space.constrain  # made now, not in the jobs' threads
    slow = _OneByOne(fitter.candidate, draws, response, points)
    if mean and len(batches) == 1 and len(batches[0].positions) == len(points):
        return _Batched(fitter, draws, mean, batches[0].arguments, slow)
    return slow


def joined(datasets: Sequence[Data], but: str) -> Data:
    """The covariates of several data sets, one after another."""
    rows = len(datasets[0][but])
    names = [n for n, column in datasets[0].items() if n != but and column.shape[:1] == (rows,)]
    return {name: np.concatenate([each[name] for each in datasets]) for name in names}


@dataclass(frozen=True)
class _Estimator:
    """Its X holds every column of the data but the response."""

    estimator: Any
    draws: int
    response: str
    points: Sequence[Data]

    def __call__(self, train: list[Data], test: list[Data], stream: Stream) -> Predictions:
        found: Predictions = []
        for i, data in enumerate(train):
            stop_if_abandoned()
            seed, wanted = job_seed(stream(i)), self._matrix([*self.points, test[i]])
            try:
                fits = Ensemble(
                    self.estimator, self._matrix([data]), data[self.response], Scheme(), None, seed
                )
                fit: Any = fits.bagged(self.draws, None, False) if self.draws else fits.original
            except (ValueError, ArithmeticError, BayesworkError) as error:
                found.append(first_sentence(error))
                continue
            # A classifier's estimate of the mean is its expected class.
            has_chances = fits.classes is not None and hasattr(fit, "predict_proba")
            means = (
                fit.predict_proba(wanted).dot(fits.classes) if has_chances else fit.predict(wanted)
            )
            found.append(_split(np.ravel(means), test[i][self.response]))
        return found

    def _matrix(self, datasets: Sequence[Data]) -> Floats:
        if not (columns := joined(datasets, self.response)):
            raise ModelError("An estimator needs covariates, and the truth's data name none.")
        return np.column_stack(list(columns.values()))


@dataclass(frozen=True)
class _OneByOne:
    """The user's own route, `fit.predict`, which keeps what a model took from its training data."""

    candidate: Candidate
    draws: int
    response: str
    points: Sequence[Data]

    def __call__(self, train: list[Data], test: list[Data], stream: Stream) -> Predictions:
        return [self.one(data, test[i], stream(i)) for i, data in enumerate(train)]

    def one(self, data: Data, test: Data, rng: np.random.Generator) -> tuple[Floats, Floats] | str:
        stop_if_abandoned()
        options = {**self.candidate.options, "random_seed": rng}
        with python_lock:
            try:
                model = self.candidate.build(data)
                if self.draws:
                    fit = bag(model, draws=self.draws, progressbar=False, **options)
                else:
                    fit = mle(model, draws=1, **options)
            except BayesworkError as error:
                return first_sentence(error)
            inputs = self._inputs(fit.source.model.snapshot, data, test)
            means = fit.predict(inputs, random_seed=rng).summary()["mean"].to_numpy()
        return (means, means) if inputs is None else _split(means, test[self.response])

    def _inputs(self, snapshot: Any, data: Data, test: Data) -> Data | None:
        if not (moving := [n for n in self.candidate.world.varying if n != self.response]):
            return None
        columns = joined([*self.points, test], self.response)
        if snapshot.at_new_data:
            return columns
        named = {
            n: c
            for n, c in columns.items()
            if n in snapshot.data and same(data[n], snapshot.data[n])
        }
        if not named:
            raise ModelError(
                f"It cannot predict at new values of {listed(moving)}. Put them in pm.Data of "
                "those names, as they are, and compute everything else from those."
            )
        return named


@dataclass(frozen=True)
class _Batched:
    fitter: Fitter
    draws: int
    mean: Partial
    #: The arguments of the model of each data set of common points.
    points: Data
    slow: _OneByOne

    def __call__(self, train: list[Data], test: list[Data], stream: Stream) -> Predictions:
        candidate = self.fitter.candidate
        fits, causes = self.fitter.fit(train)
        found: Predictions = list(causes)
        tests = {
            position: take(batch.arguments, row)
            for batch in candidate.pose(test)[0]
            if batch.opened is candidate.opened
            for row, position in enumerate(batch.positions.tolist())
        }
        for fit in fits:
            positions = fit.batch.positions.tolist()
            is_alike = fit.batch.opened.model.space.shapes == self.fitter.model.space.shapes
            quick = np.array([is_alike and i in tests for i in positions])
            for i in compress(positions, ~quick):
                found[i] = self.slow.one(train[i], test[i], stream(i))
            if self.draws:
                for one in compress(fit, quick):
                    found[one.position] = self._bagged(one, tests[one.position], stream)
            elif positions := list(compress(positions, quick)):
                means = self._means(fit.summit.point[quick], [tests[i] for i in positions])
                for i, common, own in zip(positions, *means, strict=True):
                    found[i] = common, own
        return found

    def _bagged(self, one: One, test: Data, stream: Stream) -> tuple[Floats, Floats] | str:
        with python_lock:
            cases = resampler(Scheme("cases"), one.model, one.maximum)
        refits = one.replicates(cases, stream(one.position), self.draws)
        if (is_whole := refits.status <= Status.KINK).mean() < 1 - MAX_FAILED_SHARE:
            return "too many resamples that have no estimate"
        common, own = self._means(refits.point[is_whole], [test] * is_whole.sum())
        return common.mean(axis=0), own.mean(axis=0)

    def _means(self, points: Floats, tests: Sequence[Data]) -> Any:
        """For each point, its means at the common rows, and at those of its own test set."""
        own = {name: np.stack([each[name] for each in tests]) for name in self.points}
        function = at_arguments(Partial(_at_each, self.mean), self.points)
        cost = sum(each.size for each in self.points.values())
        return map_draws(function, (natural(self.fitter.model.space, points), own), cost)


def _at_each(mean: Partial, given: Any, common: Any) -> Any:
    values, own = given
    return jax.vmap(mean, (None, 0))(values, common).ravel(), mean(values, own)


def _split(means: Floats, last: Any) -> tuple[Floats, Floats]:
    return means[: -len(last)].astype(float), means[-len(last) :].astype(float)
