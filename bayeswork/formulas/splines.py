"""Natural cubic splines, which Bambi lacks, in the basis that R's `splines::ns` uses."""

from typing import Any

import numpy as np
from formulae.transforms import BSpline
from scipy import interpolate

DEGREE = 3


class NaturalSpline(BSpline):
    """A cubic spline that is straight beyond its boundary knots.

    As it does for `bs`, the parser keeps one instance for each call, so the knots stay those of
    the first data that it sees.
    """

    params_set: bool

    def __call__(
        self, x: Any, df: int | None = None, knots: Any = None, intercept: bool = False, **more: Any
    ) -> np.ndarray:
        """The basis at `x`. The one further option is R's `Boundary.knots`."""
        x = np.asarray(x, float)
        if not self.params_set:
            if not np.isfinite(x).all():
                raise ValueError("ns() was given a value that is undefined or infinite")
            self.ends = np.sort(np.ravel(more.pop("Boundary.knots", [x.min(), x.max()])))
            if more or len(self.ends) != 2:
                raise ValueError("ns() takes df, knots, intercept and Boundary.knots=c(a, b)")
            if knots is None:
                knots = _quantile_knots(x, self.ends, 0 if df is None else df - 1 - intercept)
            self.spline, self.params_set = _natural_basis(knots, self.ends, intercept), True
        nearest = np.clip(x, *self.ends)
        return np.asarray(self.spline(nearest) + (x - nearest)[:, None] * self.spline(nearest, 1))


def _quantile_knots(x: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    if count < 0 or count % 1:
        raise ValueError("the df of ns() must be a whole number from 1, or 2 with an intercept")
    inside = x[(ends[0] <= x) & (x <= ends[1])]
    knots = np.quantile(inside, np.linspace(0, 1, int(count) + 2)[1:-1])
    # Ties can put a knot on an end. R moves it an eighth of the way to the next one.
    for end in ends:
        if len(others := knots[knots != end]):
            knots[knots == end] += (others[np.abs(others - end).argmin()] - end) / 8
    return np.asarray(knots)


def _natural_basis(knots: Any, ends: np.ndarray, intercept: bool) -> interpolate.BSpline:
    """The combinations of B-splines that have no curvature at either end."""
    knots = np.sort(np.ravel(knots))
    if ends[0] == ends[1] or ((knots <= ends[0]) | (knots >= ends[1])).any():
        raise ValueError(
            f"the knots of ns() must lie strictly between {ends[0]:g} and {ends[1]:g}, but they "
            f"are {knots.tolist()}. Give others with knots=c(...)"
        )
    every = np.sort([*np.repeat(ends, DEGREE + 1), *knots])
    columns = np.eye(len(knots) + DEGREE + 1)[:, 0 if intercept else 1 :]
    curvature = interpolate.BSpline(every, columns, DEGREE)(ends, 2)
    straight = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    return interpolate.BSpline(every, columns @ straight, DEGREE)
