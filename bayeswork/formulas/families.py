"""Chooses the likelihood, and checks that the response can have come from it."""

from collections.abc import Callable
from typing import Any

import bambi as bmb
import numpy as np
import pandas as pd
from bambi.defaults import get_builtin_family
from bambi.defaults.families import BUILTIN_FAMILIES

from bayeswork.errors import ModelError, listed, nearest

OTHER_NAMES = {
    "normal": "gaussian",
    "negbin": "negativebinomial",
    "ordinal": "cumulative",
    "inversegaussian": "wald",
    "student": "t",
}
ORDINAL = ("cumulative", "sratio")
LABELLED = ("categorical", *ORDINAL)
WITH_TRIALS = ("binomial", "beta_binomial", "zero_inflated_binomial")
YES = ("yes", "y", "true", "ja")  # oui, sí and sim already sort after their no
TRIALS_CALLS = ("cbind", "p", "prop", "proportion")

#: By the end of a likelihood's name: what its data must be, and the test of that.
SUPPORTS: dict[tuple[str, ...], tuple[str, Callable[[Any], Any]]] = {
    ("Bernoulli",): (
        "0 or 1, or two labels (I(y == 2) makes 2 the event)",
        lambda y: (y == 0) | (y == 1),
    ),
    ("Poisson", "Binomial", "Multinomial"): ("whole counts", lambda y: (y >= 0) & (y % 1 == 0)),
    ("HurdleGamma", "HurdleLogNormal", "Exponential"): ("zero or more", lambda y: y >= 0),
    ("Gamma", "LogNormal", "Wald", "Weibull"): ("above zero", lambda y: y > 0),
    ("Beta",): ("between 0 and 1, ends excluded", lambda y: (y > 0) & (y < 1)),
    ("VonMises",): ("angles between -pi and pi", lambda y: np.abs(y) <= np.pi),
}


def chosen(family: Any, link: str | None, response: Any) -> Any:
    """Bambi's family, given a name as an R user might write it."""
    if not isinstance(family, str):
        return family
    spellings = {name.replace("_", ""): name for name in BUILTIN_FAMILIES} | OTHER_NAMES
    if (name := spellings.get("".join(filter(str.isalpha, family)).lower())) is None:
        raise ModelError(
            f"There is no family {family!r}.{nearest(family, BUILTIN_FAMILIES)} "
            f"The families are {listed(BUILTIN_FAMILIES, 40)}."
        )
    has_trials = getattr(getattr(response, "call", None), "callee", None) in TRIALS_CALLS
    if name in ("bernoulli", "binomial"):  # R has one name for both
        name = "binomial" if has_trials else "bernoulli"
    if has_trials != (name in WITH_TRIALS):
        raise ModelError(
            f"The family {name} does not suit the response {response.name}. Counts out of a "
            f"number of trials are written cbind(successes, failures), with the family "
            f"{' or '.join(WITH_TRIALS)}."
        )
    found = get_builtin_family(name)
    if link not in (None, *(links := found.SUPPORTED_LINKS[found.likelihood.parent])):
        raise ModelError(f"The family {name} has no link {link!r}. It has {listed(links)}.")
    return _weibull_by_scale(found) if name == "weibull" else found


def _weibull_by_scale(by_mean: Any) -> Any:
    """Bambi's linear predictor gives the mean; that of R's survreg gives the scale."""
    likelihood = bmb.Likelihood("Weibull", params=["scale", "alpha"], parent="scale")
    family = _WeibullByScale("weibull", likelihood, {"scale": "log", "alpha": "log"})
    family.set_default_priors(by_mean.default_priors)
    return family


class _WeibullByScale(bmb.Family):
    @staticmethod
    def transform_backend_kwargs(kwargs: dict[str, Any]) -> dict[str, Any]:
        return {"beta" if name == "scale" else name: value for name, value in kwargs.items()}


def require_labelled_response(values: pd.Series, family: Any, *, is_in_order: bool) -> None:
    """Check a response that holds labels against the family."""
    name, levels = str(values.name), list(values.drop_duplicates().sort_values())
    has = f"The response {name} has the levels {listed(map(repr, levels))}."
    if family.name in ORDINAL and not is_in_order:
        raise ModelError(
            f"{has} Give their order, all of them and the lowest first, with --levels "
            f"{name}=A,B,C or as an ordered pandas Categorical.",
            [name],
        )
    if family.name not in LABELLED and (family.name != "bernoulli" or len(levels) > 2):
        way_out = f"{name}[{levels[-1]}] with bernoulli, for one level against the rest"
        raise ModelError(
            f"{has} Use the family bernoulli."
            if len(levels) == 2
            else f"{has} Use the family categorical, or cumulative if they have an order, or "
            f"{way_out}.",
            [name],
        )


def require_support(name: str, data: np.ndarray, family: Any, rows: pd.Index) -> None:
    """Check the response's values. PyMC would cut a count of 2.7 to 2 without a word."""
    values = data.reshape(len(rows), -1).astype(float)
    rules = [rule for ends, rule in SUPPORTS.items() if family.likelihood.name.endswith(ends)]
    rules = [("finite", np.isfinite), *rules[:1]]
    for needed, holds in rules:
        if (wrong := np.argwhere(~holds(values))).size:
            row, column = wrong[0]
            raise ModelError(
                f"Under the family {family.name}, the values of {name} must be {needed}, but row "
                f"{rows[row]} has {values[row, column]:.10g}. Mend the data, or choose another "
                "family.",
                [name],
            )
    if (values == values[0]).all() and values.shape[1] == 1:
        raise ModelError(
            f"{name} is {values[0, 0]:g} in every row, so there is nothing to explain.",
            [name],
        )


def affirmative(levels: list[Any]) -> Any:
    """The level that says yes, if there is one."""
    return next((each for each in levels if str(each).lower() in YES), None)
