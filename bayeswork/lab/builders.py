"""Turns each way of giving a fitted model into a function from a data set to a PyMC model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import pymc as pm

from bayeswork.errors import ModelError, listed
from bayeswork.formulas import formula
from bayeswork.graph.compiled import as_pymc
from bayeswork.graph.snapshot import responses_of
from bayeswork.graph.with_data import containers, held_covariates, with_data
from bayeswork.lab.truth import Data, FunctionWorld, World, rows_in

type Builder = Callable[[Data], pm.Model]


def by_name(models: Any) -> dict[str, Any]:
    """One model, a list of them, or a dict, as a dict."""
    if not isinstance(models, Mapping):
        listing = models if isinstance(models, list | tuple) else [models]
        models = {m if isinstance(m, str) else str(i): m for i, m in enumerate(listing, 1)}
    if not models:
        raise ValueError("There are no models to study.")
    return dict(models)


def builder_of(given: Any, world: World) -> tuple[Builder, bool]:
    """The function, and whether it only ever puts the data's columns in their places."""
    if isinstance(given, str):
        return lambda data: formula(given, pd.DataFrame(world.for_user(data))), False
    if isinstance(model := as_pymc(given), pm.Model):
        recipe = getattr(model, "recipe", None)
        if recipe and isinstance(world, FunctionWorld) and {*recipe.table} <= {*world.probes[0]}:
            columns = list(recipe.table)
            return lambda data: replace(
                recipe, table=pd.DataFrame(world.for_user(data))[columns]
            ).model(), False
        names = _matched(model, world)
        return lambda data: with_data(model, {own: data[name] for own, name in names.items()}), True
    if not callable(given):
        raise ModelError(
            "A fitted model is a pm.Model, a formula, or a function from data to a model; got "
            f"{type(given).__name__}."
        )

    def build(data: Data) -> pm.Model:
        if not isinstance(model := as_pymc(given(world.for_user(data))), pm.Model):
            raise ModelError(f"The function must return a pm.Model, not {type(model).__name__}.")
        return model

    return build, False


def _matched(model: pm.Model, world: World) -> dict[str, str]:
    """The column of the data for each of the model's names. Refuses to leave stale arrays in."""
    data, responses, inside = world.probes[0], responses_of(model), containers(model)
    names = {
        own: name
        for own in [*responses, *(each.name for each in model.data_vars)]
        for name in (own.rpartition("::")[2], own)  # pm.Model(name="m") calls x m::x
        if name in data
    }
    for each in model.data_vars:
        if each.name in names and data[names[each.name]].shape[1:] != each.get_value().shape[1:]:
            del names[each.name]  # another model's basis, say, under the same name
    if missing := [y for y in responses if y not in names and inside.get(y) not in names]:
        raise ModelError(
            f"The model observes {listed(missing)}, but the truth's data are {listed(data)}. Use "
            "the same names, or pass a function from data to a model.",
            missing,
        )
    own_rows = rows_in(responses)
    first = next(iter(responses))
    rows = rows_in({first: data[names.get(first) or names[inside[first]]]})
    as_responses = {names[n] for n in [*responses, *inside.values()] if n in names}
    covariates = [name for name in world.varying if name not in as_responses]
    unread = [name for name in covariates if name not in names.values()]
    stale = [
        name
        for name, array in held_covariates(model, [*names, *inside.values()], own_rows).items()
        if rows != own_rows or unread or (covariates and array.dtype.kind == "f")
    ]
    if stale:
        change = f"has {rows} rows" if rows != own_rows else f"draws {listed(covariates)} afresh"
        raise ModelError(
            f"The truth {change}, but the model holds {listed(stale)}, which would stay as it "
            f"is. Name each covariate with pm.Data as the truth does ({listed(data)}), or pass a "
            "function from data to a model.",
            stale,
        )
    return names
