"""Says what a formula's coefficients mean, and which priors they have."""

from typing import Any

from bayeswork.errors import Finding, listed
from bayeswork.formulas.design import Design
from bayeswork.formulas.families import ORDINAL
from bayeswork.formulas.priors import in_words


def event_finding(name: str, event: Any, advice: str = "") -> Finding:
    """Which outcome's probability is modelled."""
    message = (
        f"The model is for the probability that {name} is {event}, so a positive coefficient "
        f"makes that more likely.{advice}"
    )
    return Finding("event", (name,), message)


def coding_findings(design: Design) -> list[Finding]:
    """The baseline of each factor, and whatever else is needed to read the coefficients."""
    response, family, findings = design.response, design.family.name, []
    name, levels = response.name, response.levels or []
    if family in ORDINAL:
        message = (
            f"The levels of {name} are in the order {' < '.join(map(str, levels))}, and a positive "
            "coefficient moves it up."
        )
        findings.append(Finding("event", (name,), message))
    elif family in ("categorical", "multinomial"):
        message = (
            f"Each coefficient compares a level of {name} with {levels[0]!r}. Checks and "
            f"predictions number the levels from 0, in the order {listed(levels, 20)}."
        )
        findings.append(Finding("event", (name,), message))
    elif family == "gaussian" and set(response.values.tolist()) == {0, 1}:
        message = (
            f"{name} is always 0 or 1, but the family is gaussian, so this is a linear model of "
            "its probability. For logistic regression, use the family bernoulli."
        )
        findings.append(Finding("binary_response", (name,), message))
    if response.kind == "weighted":
        message = (
            "weighted() multiplies each row's log-likelihood, but n and simulated data still count "
            "each row once. For rows that stand for several, use weights= (--weights)."
        )
        findings.append(Finding("weighted_likelihood", (name,), message))

    baselines = {
        component.name: level
        for term in design.terms
        for component in term.components
        if component.contrast_matrix is not None
        for level, row in zip(component.levels, component.contrast_matrix.matrix, strict=True)
        if not row.any()
    }
    if baselines:
        pairs = listed((f"{str(level)!r} for {factor}" for factor, level in baselines.items()), 50)
        message = f"Each level of a factor is compared with its baseline: {pairs}."
        findings.append(Finding("baseline_levels", tuple(baselines), message))
    return findings


def uncorrelated_findings(design: Design, brackets: list[list[str]]) -> list[Finding]:
    """Where lme4 would estimate a correlation, and this model has none."""
    alone = {t.name: t for g in design.groupings if not g.is_correlated for t in g.terms}
    together = [[name for name in names if name in alone] for names in brackets]
    names = [
        name
        for names in together
        for name in names
        if sum(len(alone[n].labels or [1]) for n in names if _group(n) == _group(name)) > 1
    ]
    if not names:
        return []
    message = (
        f"The effects {listed(names)} are uncorrelated here, as in Bambi, whereas lme4 would "
        "estimate their correlation. bw.formula does too, unless the response is categorical."
    )
    return [Finding("uncorrelated_effects", tuple(names), message)]


def _group(name: str) -> str:
    return name.rpartition("|")[2]


def description(design: Design) -> str:
    """The formula, the family and the priors."""
    family = design.family
    links = listed(f"{family.link[key].name} link for {key}" for key in design.predictors)
    lines = [*design.formulas, f"Family: {family.name}, with {links}", "Priors:"]
    for predictor in design.predictors.values():
        if intercept := predictor.intercept:
            where = ", where the predictors are at their means" if predictor.is_centred else ""
            lines.append(f"  {intercept.name} ~ {in_words(intercept.prior)}{where}")
        lines += [f"  {term.name} ~ {in_words(term.prior)}" for term in predictor.fixed]
        for grouping in predictor.groupings:
            lines += [f"  {term.name} ~ {in_words(term.prior)}" for term in grouping.terms]
            if grouping.is_correlated:
                lines.append(f"  their (partial) correlations in {grouping.name} ~ Uniform(-1, 1)")
    lines += [f"  {name} ~ {in_words(prior)}" for name, prior in design.constants.values()]
    return "\n".join(lines)
