"""Finds a model's maximum likelihood, or says in the user's terms why it has none."""

import weakref
from dataclasses import dataclass

import numpy as np

from bayeswork.errors import EstimationError, ModelError, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.methods.options import Initvals
from bayeswork.methods.reporting import named
from bayeswork.methods.starts import feasible_starts
from bayeswork.numerics.batching import Floats, Mask
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.search import null_coordinates, search
from bayeswork.numerics.summit import Status, Summit

# Newton's method takes time in the cube of this, and memory in its square.
MAX_PARAMETERS = 2000


@dataclass(frozen=True)
class Maximum:
    """The log-likelihood, where the search began, its highest maximum, and any lower ones."""

    objective: Objective
    start: Floats
    summit: Summit
    others: list[Summit]


# The bootstrap starts from the MLE, so the two share one search.
_found: weakref.WeakKeyDictionary[CompiledModel, Maximum] = weakref.WeakKeyDictionary()


def find_maximum(model: CompiledModel, initvals: Initvals) -> Maximum:
    """Maximise the likelihood over the priors' support, leaving their densities out."""
    if initvals:
        return _search(model, initvals)
    if model not in _found:
        _found[model] = _search(model, None)
    return _found[model]


def _search(model: CompiledModel, initvals: Initvals) -> Maximum:
    _require_plain_likelihood(model)
    space = model.space
    objective = Objective(model.loglik, len(model.rows.of_term), model.responses)
    starts = feasible_starts(model, objective, space.start_from(initvals))
    found = search(objective, starts, space.bounded)
    summit = found.best

    if summit.status not in (Status.INTERIOR, Status.UNBOUNDED) or model.unused:
        null = null_coordinates(objective, starts[[0, -1]], space.bounded)
        if (null := null | np.isin(space.owners, model.unused)).any():
            raise _no_estimate(model, Status.FLAT, null)
    if summit.status > Status.EDGE:
        raise _no_estimate(model, Status(int(summit.status)), summit.culprits)
    return Maximum(objective, starts[0], summit, found.others)


def _require_plain_likelihood(model: CompiledModel) -> None:
    if latent := model.latent:
        reasons = "; ".join(f"{name}, since {reason}" for name, reason in latent.items())
        raise ModelError(
            f"The model has latent variables ({reasons}). Its likelihood needs them integrated "
            "out, which bayeswork cannot do, and maximising over them would give a wrong "
            "answer. Use the posterior instead.",
            latent,
        )
    if model.space.size > MAX_PARAMETERS:
        raise ModelError(
            f"The model has {model.space.size} parameters, and maximum likelihood is limited to "
            f"{MAX_PARAMETERS}. Use bw.nuts instead."
        )


def _no_estimate(model: CompiledModel, status: Status, culprits: Mask) -> EstimationError:
    labels, variables = coordinate_names(model, culprits if culprits.any() else ~culprits)
    names = listed(labels)
    unused = [name for name in variables if name in model.unused]
    messages = {
        Status.RUNAWAY: (
            f"There is no finite maximum likelihood estimate: the likelihood keeps rising as "
            f"{names} go{'es' * (len(labels) == 1)} to infinity. In a regression this is "
            "separation: some predictors decide the response perfectly in some rows. Drop or "
            "merge those predictors, or use the posterior, which proper priors keep finite."
        ),
        Status.FLAT: (
            f"The data cannot identify {names}: different values give the same likelihood. "
            + (f"No data depend on {listed(unused)}. " if unused else "")
            + "Remove what is redundant, such as a collinear predictor, an empty level, or one "
            "level of a factor that stands beside an intercept."
        ),
        Status.UNBOUNDED: (
            f"The likelihood is unbounded: it grows without limit towards the edge of the range "
            f"of {names}, because the model can fit some or all of the data exactly. There is no "
            "maximum and no AIC. Use fewer parameters or more data."
        ),
        Status.STUCK: (
            f"No smooth maximum of the likelihood was found for {names}. Either the maximum lies "
            "at a kink (as with a Laplace likelihood) or at an edge set by the data (as with "
            "Uniform(0, theta)), where curvature gives no standard errors, or the search needs "
            "better initvals=. The posterior does not need a smooth maximum."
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
        labels += named(model.quantities(name), own)[0] if elementwise else [name]
    return labels, variables
