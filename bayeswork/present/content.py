"""What an analysis hands over to be shown: DataFrames, trees and findings, and no model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import xarray as xr

from bayeswork.errors import Finding


@dataclass(frozen=True, kw_only=True, eq=False)
class Curve:
    """A response's fitted mean along its one covariate."""

    x_label: str
    y_label: str
    #: The responses, indexed by the covariate.
    points: pd.Series
    #: Indexed by (method, x): `estimate`, and the pointwise 95% limits `lower` and `upper`.
    bands: pd.DataFrame


@dataclass(frozen=True, kw_only=True, eq=False)
class Effect:
    """A formula's fit along one of its predictors."""

    response: str
    predictor: str
    caption: str
    #: A row for each `method` and value `x` of the predictor, with a prediction's columns.
    bands: pd.DataFrame
    #: The data as `x` and `y`; empty unless both are numbers.
    points: pd.DataFrame


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckContent:
    """A predictive check. The fields are those of `PredictiveCheck`."""

    headline: str
    summary: pd.DataFrame
    replicated: pd.DataFrame
    tree: xr.DataTree
    responses: Mapping[str, str]


@dataclass(frozen=True, kw_only=True, eq=False)
class RaceContent:
    """Gibbs against NUTS."""

    verdict: str
    #: A row of text for each parameter.
    table: pd.DataFrame
    #: Draws the samplers' first steps on the `figure` that it is given.
    plot: Callable[..., object]


@dataclass(frozen=True, kw_only=True, eq=False)
class ReportContent:
    """Everything on a report's page. Mappings are keyed by method unless they say otherwise."""

    title: str
    #: The result in a sentence or two, where the model says what its parameters mean.
    lead: str = ""
    findings: Sequence[Finding]
    summary: pd.DataFrame
    headlines: Mapping[str, str]
    skipped: Mapping[str, str]
    #: Of one (chain, draw) shape, so that ArviZ can overlay them.
    trees: Mapping[str, xr.DataTree]
    curve: Curve | None
    effects: Sequence[Effect] = ()
    check: CheckContent | None
    criteria: pd.DataFrame
    race: RaceContent | None
    #: For each sampler, how each variable was updated.
    steps: Mapping[str, Mapping[str, str]]
    #: The model as PyMC prints it.
    model: str
    #: What is needed to repeat the analysis: the seed, and each library's version.
    provenance: Mapping[str, str]


@dataclass(frozen=True, kw_only=True, eq=False)
class ComparisonContent:
    """Everything on a comparison's page. Mappings are keyed by model."""

    title: str
    findings: Sequence[Finding]
    #: Titled tables of text.
    tables: Sequence[tuple[str, pd.DataFrame]]
    #: Draws the distances from the best model on the `figure` that it is given.
    plot: Callable[..., object]
    #: Each fit's summary, by method.
    summaries: Mapping[str, Mapping[str, pd.DataFrame]]
    models: Mapping[str, str]
    provenance: Mapping[str, str]
