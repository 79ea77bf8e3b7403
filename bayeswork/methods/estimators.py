"""Bagging and bumping of anything with scikit-learn's `fit` and `predict`."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeswork.errors import EstimationError, Finding, ModelError, listed
from bayeswork.methods.losses import Chosen, Loss, loss_function
from bayeswork.methods.resampling import Scheme
from bayeswork.methods.units import units_of_table
from bayeswork.numerics.batching import Floats, Indices, stop_if_abandoned
from bayeswork.numerics.bootstrap_intervals import MAX_FAILED_SHARE
from bayeswork.numerics.executors import Executor, run_jobs
from bayeswork.numerics.units import Units
from bayeswork.present.display import Displayed, Page
from bayeswork.present.progress import progress

FITS_IN_A_JOB = 8


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BaggedEstimator(Displayed):
    """The average of an estimator's fits to resamples."""

    #: The fit to each resample.
    estimators: list[Any]
    #: For a classifier, every class in the original data; otherwise None.
    classes: Any
    #: Each row's mean loss when predicted by only the fits that did not see it.
    oob_error: float

    findings: list[Finding]

    def predict(self, X: Any) -> Any:
        """The mean prediction or, for a classifier, the most probable class."""
        average = self._average(X)
        return average if self.classes is None else self.classes[average.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """The mean probability of each of `classes`, or the share of votes if there is none."""
        if self.classes is None:
            raise ModelError("Only a classifier has probabilities. Use predict.")
        return self._average(X)

    def _average(self, X: Any) -> Floats:
        total = sum(_as_numbers(each, X, self.classes) for each in self.estimators)
        return np.asarray(total / len(self.estimators))

    def _page(self) -> Page:
        title = f"{len(self.estimators)} bagged fits of {type(self.estimators[0]).__name__}"
        return Page([(title, _figures({"out-of-bag error": self.oob_error}))], self.findings)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BumpedEstimator(Displayed, Chosen):
    """The one fit, of the original and those to resamples, that does best on the original data."""

    #: The chosen fit.
    estimator: Any

    findings: list[Finding]

    def predict(self, X: Any) -> Any:
        """The chosen fit's prediction."""
        return self.estimator.predict(X)

    def _page(self) -> Page:
        title = f"The best of {len(self.losses)} fits of {type(self.estimator).__name__}"
        figures = {"its loss": self.loss, "the original fit's": self.original_loss}
        return Page([(title, _figures(figures))], self.findings)


def is_estimator(model: Any) -> bool:
    """Whether it fits and predicts as in scikit-learn. A Bambi model does too, but is a model."""
    return hasattr(model, "fit") and hasattr(model, "predict") and not hasattr(model, "formula")


class Ensemble:
    """Copies of an estimator, fitted to the data and to resamples of it."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, scheme: Scheme, loss: Loss | None, seed: int
    ) -> None:
        if X is None or y is None:
            raise ValueError("An estimator needs its data: pass it, then X, then y.")
        if scheme.kind not in (None, "cases"):
            raise ModelError(
                f"An estimator has no likelihood, so kind={scheme.kind!r} cannot apply."
            )
        self.X, self.y = X if hasattr(X, "shape") else np.asarray(X), np.asarray(y)
        self.y = self.y[:, 0] if self.y.shape[1:] == (1,) else self.y
        if self.X.shape[0] != len(self.y):
            raise ModelError(f"X has {self.X.shape[0]} rows, but y has {len(self.y)}.")
        self._units = units_of_table(self.X, scheme.strata, scheme.groups, scheme.block)[0]
        self._seed, self._estimator = seed, estimator
        self.original = _fitted(estimator, self.X, self.y, np.random.default_rng(seed))
        self.classes = np.unique(self.y) if hasattr(self.original, "classes_") else None
        if self.classes is not None and self.y.ndim > 1:
            raise ModelError(
                "A classifier needs one label for each row. Fit each column of y alone."
            )
        self._loss = loss_function(loss or ("squared" if self.classes is None else "misclassified"))

    def bagged(self, draws: int, executor: Executor | None, progressbar: bool) -> BaggedEstimator:
        totals = np.zeros_like(_as_numbers(self.original, self.X, self.classes))
        counts, fits, errors = np.zeros(len(self.y)), [], []
        for rows, fit in self._fits(draws, executor, progressbar):
            if isinstance(fit, str):
                errors.append(fit)
                continue
            fits.append(fit)
            if len(unseen := np.flatnonzero(np.bincount(rows, minlength=len(self.y)) == 0)):
                totals[unseen] += _as_numbers(fit, _rows(self.X, unseen), self.classes)
                counts[unseen] += 1
        if len(errors) > MAX_FAILED_SHARE * draws:
            raise EstimationError(
                f"{_failures(errors, draws)[0].message} The rest are not typical. If a rare class "
                "is the cause, keep it in every resample with strata=y."
            )
        predicted = (totals[counts > 0].T / counts[counts > 0]).T
        predicted = predicted if self.classes is None else self.classes[predicted.argmax(axis=1)]
        losses = self._loss(self.y[counts > 0], predicted) if counts.any() else np.nan
        return BaggedEstimator(
            estimators=fits,
            classes=self.classes,
            oob_error=float(np.mean(losses)),
            findings=_failures(errors, draws),
        )

    def bumped(self, draws: int, executor: Executor | None, progressbar: bool) -> BumpedEstimator:
        best, losses, errors = self.original, [self._total_loss(self.original)], []
        for _, fit in self._fits(draws, executor, progressbar):
            errors += [fit] if isinstance(fit, str) else []
            loss = np.nan if isinstance(fit, str) else self._total_loss(fit)
            best = fit if loss < np.nanmin(losses) else best
            losses.append(loss)
        findings = _failures(errors, draws)
        return BumpedEstimator(estimator=best, losses=np.array(losses), findings=findings)

    def _total_loss(self, fit: Any) -> float:
        return float(self._loss(self.y, np.reshape(fit.predict(self.X), self.y.shape)).sum())

    def _fits(
        self, draws: int, executor: Executor | None, progressbar: bool
    ) -> Iterator[tuple[Indices, Any]]:
        work = partial(_fit_some, self._estimator, self.X, self.y, self._units, self._seed)
        jobs = [range(i, min(i + FITS_IN_A_JOB, draws)) for i in range(0, draws, FITS_IN_A_JOB)]
        with progress("Resamples", draws, progressbar) as advance:
            for fits in run_jobs(partial(_same, work), jobs, executor):
                advance(len(fits))
                yield from fits


def _same[Work: Callable[..., Any]](work: Work) -> Work:
    return work


def _fit_some(
    estimator: Any, X: Any, y: Any, units: Units, seed: int, numbers: range
) -> list[tuple[Indices, Any]]:
    """Each resample's rows, and its fit or else the error as text."""
    fits = []
    for number in numbers:
        stop_if_abandoned()
        rng = np.random.default_rng([seed, number])
        rows = units.rows(units.draw(rng, 1)[0])[0]
        try:
            fits.append((rows, _fitted(estimator, _rows(X, rows), y[rows], rng)))
        except (ValueError, ArithmeticError) as error:  # it could fit the original data
            fits.append((rows, f"{type(error).__name__}: {error}"))
    return fits


def _fitted(estimator: Any, X: Any, y: Any, rng: np.random.Generator) -> Any:
    if hasattr(estimator, "__sklearn_clone__"):  # this also forgets any earlier fit
        own = estimator.__sklearn_clone__()
        unseeded = [
            k for k, v in own.get_params().items() if k.endswith("random_state") and v is None
        ]
        own.set_params(**{name: int(rng.integers(2**31)) for name in unseeded})
    else:
        own = copy.deepcopy(estimator)
    own.fit(X, y)
    return own


def _rows(X: Any, rows: Indices) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame | pd.Series) else X[rows]


def _as_numbers(fit: Any, X: Any, classes: Any) -> Floats:
    """Predictions that can be averaged. A resample may have lacked some of the classes."""
    if classes is None:
        return np.asarray(fit.predict(X), float)
    if not hasattr(fit, "predict_proba"):
        return np.asarray(np.asarray(fit.predict(X))[:, None] == classes, float)
    return np.asarray(fit.predict_proba(X) @ (fit.classes_[:, None] == classes), float)


def _failures(errors: list[str], draws: int) -> list[Finding]:
    reasons = listed(dict.fromkeys(errors), 2)
    message = f"{len(errors)} of {draws} resamples could not be fitted: {reasons}."
    return [Finding("failed_replicates", (), message)] if errors else []


def _figures(figures: dict[str, float]) -> pd.DataFrame:
    values = {"value": [f"{value:.4g}" for value in figures.values()]}
    return pd.DataFrame(values, pd.Index(figures, name="figure"))
