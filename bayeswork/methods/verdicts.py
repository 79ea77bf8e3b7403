"""Says in the model's own terms why there is no maximum, or what is irregular about one."""

import numpy as np

from bayeswork.errors import EstimationError, Finding, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.methods import reporting
from bayeswork.numerics.batching import Mask
from bayeswork.numerics.newton import TOLERANCE
from bayeswork.numerics.summit import Status, Summit

# A maximum this far below the best, in log-likelihood, is 20,000 times less likely: not a rival.
RIVAL_MARGIN = 10


def no_estimate(model: CompiledModel, status: Status, culprits: Mask) -> EstimationError:
    """The error for a search that ended in `status`."""
    labels, variables = coordinate_names(model, culprits if culprits.any() else ~culprits)
    names = listed(labels)
    unused = [name for name in variables if name in model.unused]
    messages = {
        Status.RUNAWAY: (
            f"There is no finite maximum likelihood estimate: the likelihood keeps rising as "
            f"{names} go{'es' * (len(labels) == 1)} to infinity. The usual cause is "
            "separation: some predictors decide the response perfectly in some rows. Drop or "
            "merge them, or use the posterior, which proper priors keep finite. If the model is "
            "nonlinear, a finite maximum may lie elsewhere: try initvals=."
        ),
        Status.FLAT: (
            f"The data cannot identify {names}: different values give the same likelihood. "
            + (f"No data depend on {listed(unused)}. " if unused else "")
            + "Remove what is redundant, such as a collinear predictor, an empty level, or one "
            "level of a factor that stands beside an intercept. If one of them is a group effect, "
            "name it in latent=[...]."
        ),
        Status.UNBOUNDED: (
            f"The likelihood is unbounded: it grows without limit towards the edge of the range "
            f"of {names}, because the model can fit some or all of the data exactly. There is no "
            "maximum and no AIC. Use fewer parameters or more data."
        ),
        Status.STUCK: (
            f"No maximum of the likelihood could be verified for {names}. The search may have "
            "lost its way, so try initvals= near plausible values. Otherwise the data do not pin "
            "those down, or they bound them (as in Uniform(a, b)): simplify, or use the posterior."
        ),
    }
    return EstimationError(messages[status], variables)


def coordinate_names(model: CompiledModel, chosen: Mask) -> tuple[list[str], tuple[str, ...]]:
    """Name coordinates by element, or by variable where a transform mixes the elements."""
    space = model.space
    variables = tuple(dict.fromkeys(space.owners[chosen].tolist()))
    labels: list[str] = []
    for name in variables:
        elementwise = space.shapes[name] == model.shapes[name]
        own = chosen[space.owners == name]
        labels += reporting.named(model.quantities(name), own)[0] if elementwise else [name]
    return labels, variables


def maximum_findings(model: CompiledModel, summit: Summit, others: list[Summit]) -> list[Finding]:
    """What is irregular about a maximum: an edge, a rival, or too few digits to locate it."""
    findings = []
    free = model.quantities(list(model.space.values))
    estimate, on_edge, _ = reporting.estimates(free, summit)

    if summit.heading.any():
        # An edge such as two equal cutpoints is not the end of any one element's range.
        owners = model.space.owners[summit.culprits]
        chosen = on_edge if on_edge.any() else np.isin(free.owners, owners)
        labels, variables = reporting.named(free, chosen)
        places = listed(map("{} = {:g}".format, labels, estimate[chosen], strict=True))
        places += "" if on_edge.any() else ", where some of them meet"
        findings.append(
            Finding(
                "boundary",
                variables,
                f"The likelihood is highest at {places}, on the edge of the prior's support. "
                "An estimate on an edge has no standard error, and the others hold it fixed. "
                "If the bound is not real, widen it; a coefficient that follows it out means "
                "separation. Or read the posterior.",
            )
        )
    elif summit.precision > TOLERANCE:
        findings.append(
            Finding(
                "limited_precision",
                (),
                f"Rounding locates the maximum only to {summit.precision:.0e} of a standard "
                "error, because some data are huge beside their spread. Centre them for more.",
            )
        )

    for rival in others[:3]:
        if (deficit := summit.value - rival.value) < RIVAL_MARGIN:
            there = reporting.values_at(free, rival.point[None])[0]
            differs = ~np.isclose(there, estimate, rtol=1e-4, atol=0)
            if not differs.any():  # the same angle, a whole turn away
                continue
            labels, variables = reporting.named(free, differs)
            verdict = (
                "It is just as high, so the data cannot choose between the two."
                if deficit < 1e-6
                else f"Its log-likelihood is {rival.value:.4f}, against {summit.value:.4f}."
            )
            places = listed(map("{} = {:.5g}".format, labels, there[differs], strict=True))
            findings.append(
                Finding(
                    "multiple_maxima",
                    variables,
                    f"The likelihood has another maximum, at {places}. {verdict} "
                    "Standard errors describe only the neighbourhood of the one reported.",
                )
            )
    return findings


def kink_finding(model: CompiledModel, is_cliff: bool) -> Finding:
    """For a maximum that has no curvature."""
    variables = tuple(model.space.values)
    if is_cliff:
        message = (
            f"The likelihood is highest just where the data stop being possible, so {variables[0]} "
            "has no standard error, and no bootstrap or profile is valid. Read the posterior."
        )
        return Finding("support_boundary", variables, message)
    message = (
        "The likelihood has a kink at its maximum, so its curvature gives no standard errors. "
        "Use the bootstrap, or interval(method='profile')."
    )
    return Finding("kinked_likelihood", variables, message)


def discrete_finding(model: CompiledModel) -> Finding:
    """For parameters that were maximised over by trying every value."""
    message = (
        f"{listed(model.space.discrete)} is discrete, and was maximised over by trying every "
        "value. It has no standard error, and the others hold it fixed, which makes them too small."
    )
    return Finding("discrete_parameter", tuple(model.space.discrete), message)
