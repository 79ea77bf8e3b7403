"""What a formula asks for, as told by Bambi's parser, and the functions that it may call."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import numpy as np
import pandas as pd
from bambi.transformations import censored, transformations_namespace
from formulae import expr, transforms
from formulae.categorical import ENCODINGS, Treatment
from formulae.terms import Model

from bayeswork.errors import ModelError, listed, nearest
from bayeswork.formulas.algebra import components_in, expanded
from bayeswork.formulas.grammar import tree_of
from bayeswork.formulas.splines import NaturalSpline

FACTOR_CALLS = ("C", "S", "T", "factor", "relevel")
#: What R accepts and this parser does not.
HINTS = {
    "||": "Write uncorrelated effects as (1|g) + (0 + x|g).",
    "&": "Write both of two conditions as I((a > 0) * (b > 0)).",
    "~ .": "Name each predictor.",
    "~.": "Name each predictor.",
}


def _c(*values: Any) -> Any:
    """As in R, a list of knots or levels; of columns, Bambi's matrix."""
    return np.column_stack(values) if np.ndim(values[0]) else list(values)


def _cbind(successes: pd.Series, failures: pd.Series) -> Any:
    return transforms.proportion(successes, successes + failures)


def _log(x: Any, base: Any = None) -> Any:
    """As in R. NumPy would write the result into the second argument."""
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _relevel(x: Any, ref: Any) -> Any:
    """As in R, `x` may be factor(x), and a level that is a number is named in quotes."""
    factor = transforms.C(x)
    levels = list(factor.levels or np.unique(factor.data))
    names = [str(level).removesuffix(".0") for level in levels]
    if ref in range(1, len(names) + 1) and names[ref - 1] != str(ref):
        raise ValueError(f"R takes ref={ref} for a position. Name the level in quotes")
    if str(ref) not in names:
        raise ValueError(f"there is no level {ref!r}. The levels are {listed(names, 20)}")
    return transforms.C(factor, Treatment(levels[names.index(str(ref))]))


@wraps(censored, assigned=())  # whose attributes tell Bambi the kind of response
def _surv(time: pd.Series, event: pd.Series) -> Any:
    """As in R, the event is TRUE, or 1 against 0, or 2 against 1."""
    codes = event - 1 if set(event) == {1, 2} else event
    if not set(codes) <= {0, 1}:
        raise ValueError("the event of Surv(time, event) must be 1 or 0, or TRUE or FALSE")
    return censored(time, np.where(codes == 1, "none", "right"))


#: R's names, beside those that Bambi has.
FUNCTIONS: dict[str, Any] = {
    "FALSE": False,
    "TRUE": True,
    "Surv": _surv,
    "c": _c,
    "cbind": _cbind,
    "factor": lambda x, levels=None: transforms.C(x, levels=levels),
    "log": _log,
    "ns": NaturalSpline,
    "relevel": _relevel,
    "ifelse": np.where,
    "pmax": np.maximum,
    "pmin": np.minimum,
    "sd": partial(np.std, ddof=1),
    "np": np,
    "pi": np.pi,
    **{name: getattr(np, name) for name in ("cos", "log1p", "mean", "median", "sin", "sqrt")},
}


@dataclass(frozen=True)
class Syntax:
    """A formula's terms before any data are seen."""

    text: str
    description: Model
    #: The names of the group terms that stand in each pair of brackets.
    brackets: list[list[str]]
    functions: set[str]
    #: Every component on the right, including those that were subtracted.
    mentioned: list[Any]

    @property
    def response(self) -> Any:
        """The one component to the left of the tilde."""
        return self.description.response.term.components[0]

    @property
    def predictors(self) -> list[Any]:
        """The components that get coefficients, whether common or for each group."""
        terms = [*self.description.common_terms, *(t.expr for t in self.description.group_terms)]
        return [each for term in terms for each in getattr(term, "components", ())]

    @property
    def groupings(self) -> list[Any]:
        """The components that say which group a row is in."""
        return [each for term in self.description.group_terms for each in term.factor.components]

    def columns(self, table: pd.DataFrame, namespace: Mapping[str, Any]) -> list[str]:
        """The columns that the formula uses. It must name nothing else that is unknown."""
        known = {*namespace, *transformations_namespace, *transforms.TRANSFORMS, *ENCODINGS}
        for name in sorted(self.functions):
            if name.partition(".")[0] not in known:
                raise ModelError(
                    f"A formula has no function {name}(). "
                    f"It has {listed(sorted(known, key=str.lower), 60)}, and NumPy's as np.name()."
                )
        components = [self.response, *self.predictors, *self.groupings]
        for component in [*components, *self.mentioned]:
            for name in sorted(map(str, names_in(component) - set(table))):
                if not (is_call(component) and name in known):
                    raise no_column(name, table)
        used = names_in(*components)
        return [name for name in table if name in used]


def parse(text: str) -> Syntax:
    """Read a formula, or say what is wrong with it."""
    if "~" not in text or not text.partition("~")[0].strip():
        raise ModelError(f"The formula {text!r} has no response. Write it as 'y ~ x'.")
    try:
        tree = tree_of(text)
        description, brackets = expanded(tree)
        functions = {call.callee.name.lexeme for call in _calls(tree)}
    except Exception as error:  # the parser has no one class of error
        hints = "".join(f" {hint}" for sign, hint in HINTS.items() if sign in text)
        cause = "a backtick is left open" if isinstance(error, IndexError) else error
        message = f"Cannot read the formula {text!r}: {str(cause).rstrip('.')}.{hints}"
        raise ModelError(message) from error
    return Syntax(text, description, brackets, functions, list(components_in(tree.right)))


def no_column(name: str, table: pd.DataFrame) -> ModelError:
    """The error for a name that the table lacks."""
    advice = "In a formula, put a name that has spaces or signs between `backticks`."
    if name in table.head().astype(str).to_numpy():
        advice = "The name stands in a lower row. Remove the title above the header."
    return ModelError(
        f"The data have no column {name!r}.{nearest(name, table)} Their columns are "
        f"{listed(map(repr, table), 50)}. {advice}",
        [name],
    )


def is_call(component: Any) -> bool:
    """Whether a component is such as log(x), and not a bare column."""
    return hasattr(component, "call")


def names_in(*components: Any) -> set[str]:
    """The variables that components mention."""
    return {name for component in components for name in component.var_names} - {""}


def factor_column(component: Any) -> str | None:
    """The column of C(column), or of another call that asks for a factor."""
    call = getattr(component, "call", None)
    if call is None or call.callee not in FACTOR_CALLS:
        return None
    while getattr(call, "callee", None) in FACTOR_CALLS and call.args:
        call = call.args[0]
    return getattr(call, "name", None)


def _calls(node: Any) -> Iterator[Any]:
    if isinstance(node, expr.Call):
        yield node
    parts = [getattr(node, part) for part in ("expression", "left", "right") if hasattr(node, part)]
    for each in [node.value] if isinstance(node, expr.Assign) else getattr(node, "args", parts):
        yield from _calls(each)
