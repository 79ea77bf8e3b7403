"""The PyMC model of a formula."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.errors import Finding, ModelError
from bayeswork.formulas import families, inputs, notes
from bayeswork.formulas.build import build
from bayeswork.formulas.design import Design
from bayeswork.formulas.profiles import Profile, profiles

#: Families whose groups may be single rows, since nothing else in them can absorb the effects.
WITHOUT_SPREAD = ("poisson", "binomial", "zero_inflated_poisson", "zero_inflated_binomial")


@dataclass(frozen=True, eq=False)
class AtNewData:
    """Gives a formula's model at other rows. A fit keeps this, so it must not hold the model."""

    design: Design

    def __call__(self, frame: pd.DataFrame, *, new_groups: bool = False) -> FormulaModel:
        """The same model at new rows, with a placeholder for the response.

        With `new_groups`, a group that is unseen or not given stands for one of the known groups.
        """
        return _built(self.design, inputs.at_new_rows(self.design, frame, new_groups), [])

    def coefficients(self) -> list[str]:
        """The terms whose coefficients' signs mean something, as a spline's do not."""
        terms = [term for each in self.design.predictors.values() for term in each.fixed]
        bases = {
            t.name for t in terms for c in t.components if c.kind == "numeric" and c.value.ndim > 1
        }
        return [term.name for term in terms if term.name not in bases]

    def profiles(self, most: int) -> list[Profile]:
        """Rows that vary one predictor at a time."""
        return profiles(self.design, most)


class FormulaModel(pm.Model):
    """An ordinary PyMC model that remembers its formula. Printing it shows the priors."""

    design: Design
    #: The rows left out, the event and the baseline levels.
    findings: list[Finding]
    #: What `bw.formula` was called with; None for Bambi's model.
    recipe: Any = None
    at_new_data: AtNewData

    def __repr__(self) -> str:
        return notes.description(self.design)

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore">{escape(repr(self))}</pre>'

    def _text(self, formatting: str = "plain", **options: Any) -> str:
        return repr(self)


def model_of(design: Design, findings: Sequence[Finding]) -> FormulaModel:
    """Check a design's data, and build its model."""
    response, training = design.response, inputs.at_training_rows(design)
    if response.kind == "censored" and (response.data[:, -1] == 2).any():
        raise ModelError("Interval censoring is not supported in a formula.", [response.name])
    families.require_support(response.name, response.values, design.family, training.rows)
    for name, codes in training.codes.items():
        count = codes.max() + 1
        if count == 1 or (count == len(codes) and design.family.name not in WITHOUT_SPREAD):
            cause = "is the same in every row" if count == 1 else "looks like an ID of each row"
            raise ModelError(
                f"{name} {cause}, so the variation between its groups cannot be told from the "
                "rest. Leave it out of the formula.",
                [name],
            )
    return _built(design, training, [*findings, *notes.coding_findings(design)])


def _built(design: Design, at: inputs.Inputs, findings: list[Finding]) -> FormulaModel:
    model = FormulaModel(model=None)
    model.design, model.findings, model.at_new_data = design, findings, AtNewData(design)
    # PyMC gives each instance its own, which show the graph in place of the priors.
    model.str_repr, model._repr_latex_ = model._text, None
    with model, np.errstate(all="ignore"):
        build(model, design, at)
    return model
