"""Reads the units' scores at the MLE for a wrong variance, an influential unit and AIC's penalty.

Each diagnostic must be large enough to matter, and larger than in nearly all data sets simulated
from the fit. That keeps false alarms rare however many parameters there are.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayeswork.assess.places import place_of
from bayeswork.assess.validation import around_of
from bayeswork.errors import Finding, ModelError, listed
from bayeswork.methods import reporting
from bayeswork.methods.resampling import Scheme, resampler
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.refit import solve
from bayeswork.numerics.summit import Status
from bayeswork.numerics.units import summed
from bayeswork.present.tables import TITLES, element_labels
from bayeswork.results import Fit, LikelihoodFit

# Smaller differences than these seldom change a conclusion.
SE_RATIO, SHIFT, LARGE_SHIFT = 1.25, 1.0, 2.5
# The chance that each diagnostic raises a false alarm, and the simulations that set its limit.
FALSE_ALARM, SIMULATIONS = 0.015, 200


class UnitScores:
    """The influence of each unit on each quantity, in that quantity's Wald standard errors."""

    def __init__(self, fit: LikelihoodFit) -> None:
        self._fit, self._around = fit, around_of(fit)
        self._rows, self._summit = self._around.model.rows, self._around.maximum.summit
        se = self._around.se
        self._varies = se > 1e-14 * np.abs(self._around.estimate)
        self._directions = self._around.spread[self._varies] / se[self._varies, None]
        self._labels = np.array(element_labels(fit.estimate))[self._varies]
        self._owners = self._around.quantities.owners[self._varies]
        self._scores = self._of(self._around.maximum.objective)
        # Fitting k parameters takes about k units' worth of spread out of the scores.
        self._inflation = self._rows.count / max(self._rows.count - fit.k, 1)
        self._influences = self._scores @ self._directions.T

    @staticmethod
    def apply_to(fit: LikelihoodFit) -> bool:
        """Whether there are enough independent units, and a smooth maximum."""
        around = around_of(fit)
        is_smooth = around.maximum.summit.status < Status.KINK and not around.model.space.discrete
        has_errors = bool((around.se > 0).any())
        rows = around.model.rows
        return bool(is_smooth and has_errors and not rows.indivisible and rows.count > fit.k)

    def wrong_variance(self, fits: Mapping[str, Fit]) -> list[Finding]:
        """The sandwich against Wald, with the bootstrap and the posterior as witnesses."""
        squares = self._influences**2
        ratios = np.sqrt(np.maximum(squares.sum(axis=0), 1e-300))
        logs = np.log(ratios) + np.log(self._inflation) / 2
        if not (chosen := np.minimum(abs(logs), abs(np.log(ratios))) > np.log(SE_RATIO)).any():
            return []
        if self._null is None:
            error = np.sqrt(len(squares)) * squares.std(axis=0) / ratios**2 / 2
            chosen &= abs(logs) > -ndtri(FALSE_ALARM / 4 / len(logs)) * error
        else:
            null = self._null[:, 2:]
            centre, spread = null.mean(axis=0), np.maximum(null.std(axis=0), 1e-3)
            limit = np.quantile((abs(null - centre) / spread).max(axis=1), 1 - FALSE_ALARM)
            chosen &= abs(logs - centre) / spread > limit
        if not chosen.any():
            return []
        order = np.flatnonzero(chosen)[np.argsort(-abs(logs[chosen]))]
        label, wald = self._labels[order[0]], self._fit.summary()["se"]
        witnesses = [
            f"{ratio:.2f} for the {TITLES[method]}{' posterior' * (method != 'bootstrap')}"
            for method, fit in fits.items()
            if method in ("bootstrap", "nuts")
            if np.isfinite(ratio := fit.summary()["se"].get(label, np.nan) / wald[label])
        ]
        worst = (f"{ratios[i]:.2f} times the Wald SE for {self._labels[i]}" for i in order)
        whose = "the ratio" if len(order) == 1 else f"for {label} the ratio"
        message = (
            "The data do not vary as the model says. The sandwich SE, which measures how they do "
            f"vary, is {listed(worst, 3)}"
            f"{f' ({whose} is {listed(witnesses)})' if witnesses else ''}. Wald and "
            "posterior intervals trust the model's variance, so here they are too "
            f"{'narrow' if ratios[order[0]] > 1 else 'wide'}. Read the cases bootstrap or the "
            "sandwich, or mend the model: let the spread vary, or allow heavier tails."
        )
        return [
            Finding("wrong_variance", tuple(dict.fromkeys(self._owners[order].tolist())), message)
        ]

    def influential_unit(self) -> list[Finding]:
        """Refit without each of the few likeliest units, and see how far the estimates move."""
        maximum, model = self._around.maximum, self._around.model
        objective, first_order = maximum.objective, abs(self._influences).max(axis=1)
        rough = first_order
        if not model.integrated:  # a unit of high leverage hides its own residual
            leverages = objective.influences(self._summit.point, self._summit.basis)[0]
            rough = first_order / np.clip(1 - np.bincount(self._rows.of_term, leverages), 0.02, 1)
        if not len(units := [i for i in np.argsort(-rough)[:3] if rough[i] > SHIFT / 2]):
            return []
        weights = (self._rows.of_term != np.array(units)[:, None]).astype(np.float32)
        starts, which = np.tile(maximum.inside, (len(units), 1)), np.arange(len(units))
        found = solve(
            replace(objective, weights=weights), starts, which, model.space.bounded, self._summit
        )
        values = reporting.values_at(self._around.quantities, found.point)[:, self._varies]
        estimate = self._around.estimate[self._varies]
        shifts = (values - estimate) / self._around.se[self._varies]
        shifts[found.status > Status.KINK] = 0
        worst, i = np.unravel_index(np.argmax(abs(shifts)), shifts.shape)
        if (shift := abs(shifts[worst, i])) < SHIFT:
            return []
        if shift < LARGE_SHIFT and (
            self._null is None
            or first_order[units[worst]] <= np.quantile(self._null[:, 0], 1 - FALSE_ALARM)
        ):
            return []
        term = np.argmax(self._rows.of_term == units[worst])
        name, place = place_of(model, term, self._rows.n > self._rows.count)
        message = (
            f"One unit, {place}, moves the fit on its own: without it, "
            f"{self._labels[i]} goes from {estimate[i]:.4g} to {values[worst, i]:.4g}, which is "
            f"{shift:.1f} standard errors. The bootstrap leaves it out a third of the time, so is "
            "lumpy or wide. Check it for a mistake, or use a likelihood with heavier tails."
        )
        return [Finding("influential_unit", (name, str(self._owners[i])), message)]

    @property
    def penalty(self) -> float:
        """Takeuchi's effective number of parameters."""
        return float((self._scores**2).sum())

    def penalty_is_off(self) -> bool:
        """Whether it is further from k than matters, and than chance would put it."""
        k, penalty = self._summit.basis.any(axis=0).sum(), self.penalty * self._inflation
        if min(abs(penalty - k), abs(self.penalty - k)) < max(1, k / 4):
            return False
        if self._null is None:
            return bool(
                abs(penalty - k)
                > 3 * np.sqrt(len(self._scores)) * (self._scores**2).sum(axis=1).std()
            )
        low, high = np.quantile(self._null[:, 1], [FALSE_ALARM / 2, 1 - FALSE_ALARM / 2])
        return not low <= penalty <= high

    def _of(self, objective: Objective) -> Floats:
        scores = objective.scores(self._summit.point, self._summit.basis)
        return summed(np.nan_to_num(scores), self._rows.of_term)

    @cached_property
    def _null(self) -> Floats | None:
        """For simulated data, a row of: the largest influence, the penalty, each log SE ratio."""
        model, maximum = self._around.model, self._around.maximum
        with suppress(ModelError):  # the model cannot be simulated from
            draw = resampler(Scheme("parametric"), model, maximum).draw
            rng, rows = np.random.default_rng(0), list[list[float]]()
            at_once = int(np.clip(2**21 // maximum.objective.length, 1, SIMULATIONS))
            # In a large sample chance is far below what matters, so few simulations show it.
            while len(rows) < (SIMULATIONS if maximum.objective.length < 20_000 else 30):
                problems = draw(rng, at_once).problems(model, maximum.objective)
                for i in range(at_once):
                    scores = self._of(problems.problem(i))
                    squares = (scores @ self._directions.T) ** 2
                    logs = np.log(np.maximum(squares.sum(axis=0), 1e-300)) / 2
                    rows.append([np.sqrt(squares.max()), (scores**2).sum(), *logs])
            return np.array(rows)
        return None
