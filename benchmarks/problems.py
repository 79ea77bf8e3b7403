"""The inputs: seeded simulations and real data sets, each as a table and as a PyMC model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeswork import models

SEED = 90210
PRIOR_SD, A, B = 10.0, 1.0, 1.0  # of each coefficient, and the variance's inverse gamma


def gallery(name: str) -> Any:
    return import_module(f"bayeswork.models.{name}")


class Problem:
    def frame(self) -> pd.DataFrame:
        raise NotImplementedError

    def model(self) -> Any:
        """A new model each time, so that nothing about it is remembered."""
        raise NotImplementedError

    def csv(self) -> Path:
        """The table as a file in the working folder."""
        path = Path("".join(sign if sign.isalnum() else "-" for sign in repr(self)) + ".csv")
        if not path.exists():
            self.frame().to_csv(path, index=False)
        return path


@dataclass(frozen=True)
class Regression(Problem):
    """Correlated predictors on different scales. The truth does not depend on `rows`."""

    kind: str  # linear, logistic or poisson
    rows: int
    columns: int

    def arrays(self) -> tuple[NDArray, NDArray]:
        """The design, with its intercept, and the response."""
        return _regression(self.kind, self.rows, self.columns)

    @property
    def terms(self) -> list[str]:
        return [f"x{i}" for i in range(1, self.columns)]

    def formula(self, columns: int | None = None) -> str:
        return "y ~ " + " + ".join(self.terms[: (columns or self.columns) - 1])

    def frame(self) -> pd.DataFrame:
        X, y = self.arrays()
        return pd.DataFrame(X[:, 1:], columns=self.terms).assign(y=y)

    def model(self, columns: int | None = None) -> Any:
        """With only the first `columns` of the design, if that is given."""
        import pymc as pm

        design, y = self.arrays()
        with pm.Model() as model:
            X = pm.Data("X", design[:, :columns])
            eta = X @ pm.Normal("beta", 0, PRIOR_SD, shape=columns or self.columns)
            _observe(
                self.kind,
                eta,
                lambda: pm.math.sqrt(pm.InverseGamma("variance", A, B)),
                observed=y,
                shape=X.shape[0],
            )
        return model


def _observe(kind: str, eta: Any, sd: Callable[[], Any], **rows: Any) -> None:
    import pymc as pm

    if kind == "linear":
        pm.Normal("y", eta, sd(), **rows)
    elif kind == "logistic":
        pm.Bernoulli("y", logit_p=eta, **rows)
    else:
        pm.Poisson("y", pm.math.exp(eta), **rows)


def _drawn(kind: str, eta: NDArray, rng: np.random.Generator) -> NDArray:
    if kind == "linear":
        return rng.normal(eta)
    return rng.poisson(np.exp(eta)) if kind == "poisson" else (rng.logistic(eta) > 0).astype(int)


@cache
def _regression(kind: str, rows: int, columns: int) -> tuple[NDArray, NDArray]:
    truth, rng = np.random.default_rng([SEED, columns]), np.random.default_rng([SEED, rows, 1])
    slopes, scales = truth.normal(size=columns - 1), truth.uniform(0.3, 5, columns - 1)
    standard = rng.normal(size=(rows, columns - 1)) + 0.7 * rng.normal(size=(rows, 1))
    eta = 0.3 + 0.6 * standard @ slopes / np.sqrt(columns)
    return np.column_stack([np.ones(rows), 1 + standard * scales]), _drawn(kind, eta, rng)


@dataclass(frozen=True)
class Hierarchy(Problem):
    """A linear predictor with a normal intercept for each group of ten rows."""

    groups: int
    kind: str = "linear"

    def frame(self) -> pd.DataFrame:
        rng, g = np.random.default_rng([SEED, self.groups]), np.repeat(np.arange(self.groups), 10)
        x = rng.normal(size=len(g))
        y = _drawn(self.kind, rng.normal(1, 1.5, self.groups)[g] + 0.8 * x, rng)
        return pd.DataFrame({"y": y, "x": x, "g": g})

    def model(self) -> Any:
        import pymc as pm

        y, x, g = (column.to_numpy() for _, column in self.frame().items())
        with pm.Model() as model:
            mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
            eta = pm.Normal("level", mu, tau, shape=self.groups)[g] + pm.Normal("b", 0, 5) * x
            _observe(self.kind, eta, lambda: pm.HalfNormal("sigma", 5), observed=y)
        return model


@dataclass(frozen=True)
class Gallery(Problem):
    """One of the gallery's models, on its own data set."""

    name: str
    data: str

    def frame(self) -> pd.DataFrame:
        return models.load(self.data)

    def model(self) -> Any:
        return gallery(self.name).build(self.frame())


@dataclass(frozen=True)
class Eruptions(Gallery):
    """The gallery's mixture, on simulated data of any length."""

    name: str = "mixture"
    data: str = "simulated"
    rows: int = 0

    def frame(self) -> pd.DataFrame:
        rng = np.random.default_rng([SEED, self.rows])
        is_long = rng.random(self.rows) < 0.55
        return pd.DataFrame({"waiting": rng.normal(52 + 26 * is_long, 5 + 2 * is_long)})


@dataclass(frozen=True)
class Mixed(Problem):
    """A mixed model's formula on another problem's table."""

    formula: str
    table: Problem

    @property
    def names(self) -> list[str]:
        """The parameters that mean the same in lme4."""
        return ["Intercept", self.formula.split()[2], "sigma"]

    def frame(self) -> pd.DataFrame:
        return self.table.frame()

    def model(self) -> Any:
        import bayeswork as bw

        return bw.formula(self.formula, self.frame())
