"""What a formula has fitted, predictor by predictor, for the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayeswork.errors import BayesworkError, listed
from bayeswork.present import tables
from bayeswork.present.content import Effect
from bayeswork.results import Fit

MAX_PREDICTORS, MAX_FIGURES = 4, 6
SIDES = {1: "above", -1: "below", 0: "unclear"}


def effect_curves(fits: Mapping[str, Fit]) -> list[Effect]:
    """Every method's band along each of the first few predictors. Empty unless it is a formula."""
    formula = _formula(fits)
    if not hasattr(formula, "profiles") or not (profiles := formula.profiles(MAX_PREDICTORS)):
        return []
    rows = pd.concat([profile.rows for profile in profiles], ignore_index=True)
    groups = "new" if formula.design.groupings else "same"
    try:  # all at once, so that there is one compilation
        first, *others = (fit.predict(rows, groups=groups, random_seed=0) for fit in fits.values())
    except BayesworkError:
        return []
    whole = first.beside(*others)
    bands = whole.bands

    found: list[tuple[int, Effect]] = []
    start = 0
    for profile in profiles:
        own = range(start, start := start + len(profile.rows))
        part = bands[bands.index.isin(own, level="row")].reset_index()
        x = profile.rows[profile.column]
        part["x"] = (x if profile.is_curve else x.astype(str).str.removesuffix(".0")).to_numpy()[
            part["row"] - own.start
        ]
        # A band for a new observation helps only along a curve, and not if it is 0 to 1.
        is_binary = part[["new_lower", "new_upper"]].fillna(0).isin([0, 1]).all(axis=None)
        if is_binary or not profile.is_curve:
            part["new_lower"] = np.nan
        held = f", with {profile.held}" if profile.held else ""
        held += ", in a typical group" if groups == "new" else ""
        by_level = _by_level(part, whole.response, formula.design.response.levels)
        # Of a response's levels, the last and the first say the most.
        turns = np.roll(np.arange(len(by_level)), -1)
        for turn, (response, each) in zip(turns, by_level, strict=True):
            effect = Effect(
                response=response,
                predictor=profile.column,
                caption=f"{response} against {profile.column}{held}",
                bands=each,
                points=profile.observed[: 0 if "element" in part else None],
            )
            found.append((int(turn), effect))
    # The predictors take turns, so that one's levels do not crowd out another.
    chosen = np.argsort([turn for turn, _ in found], kind="stable")[:MAX_FIGURES]
    return [found[i][1] for i in sorted(chosen)]


def _by_level(bands: pd.DataFrame, response: str, levels: Any) -> list[tuple[str, pd.DataFrame]]:
    """The mean of a categorical response is each level's probability."""
    if "element" not in bands:
        return [(response, bands)]
    return [(f"P({response} = {levels[i]})", each) for i, each in bands.groupby("element")]


def signs(fits: Mapping[str, Fit], summary: pd.DataFrame) -> str:
    """Which of a formula's coefficients the methods put on one side of zero, in words."""
    if not hasattr(formula := _formula(fits), "coefficients"):
        return ""
    names = formula.coefficients()
    table = summary.dropna(subset=["lower", "upper"])
    side = (table["lower"] > 0).astype(int) - (table["upper"] < 0).astype(int)
    kinds: dict[str, list[str]] = {"above": [], "below": [], "unclear": [], "split": []}
    for label, sides in side.groupby(level="parameter", sort=False):
        if any(label == name or label.startswith(f"{name}[") for name in names):
            kind = SIDES[sides.iloc[0]] if sides.nunique() == 1 else "split"
            first = table.loc[label].iloc[0]
            estimate = f" ({tables.number(first['estimate'], first['se'])})"
            kinds[kind].append(label + estimate * (kind in ("above", "below")))
    sentences = {
        "above": "The 95% intervals lie above zero for {}.",
        "below": "The 95% intervals lie below zero for {}.",
        "split": "The methods differ on whether the interval excludes zero for {}.",
        "unclear": "The data leave the sign open for {}.",
    }
    text = " ".join(form.format(listed(kinds[k], 6)) for k, form in sentences.items() if kinds[k])
    if (count := sum(map(len, kinds.values()))) >= 15:
        text += f" Of {count} intervals, chance alone would put about {count / 20:.0f} off zero."
    return text


def _formula(fits: Mapping[str, Fit]) -> Any:
    return next(iter(fits.values())).source.model.snapshot.at_new_data
