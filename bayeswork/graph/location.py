"""Reads responses as location + scale * error, which is what it takes to have residuals."""

from typing import Any

import pytensor.tensor as pt

from bayeswork.errors import ModelError, listed
from bayeswork.graph.compiled import CompiledModel, once_per_model
from bayeswork.graph.families import LOCATION_SCALE, distribution, parameters_of
from bayeswork.graph.to_jax import to_jax
from bayeswork.numerics.partial import Partial


def location_and_scale(model: CompiledModel, kind: str) -> Partial:
    """{name: natural value} -> {response: [location, scale, any other parameters]}.

    Raises `ModelError`, with the reason, if the `kind` of bootstrap is not valid for the model.
    """
    snapshot = model.snapshot

    def refusal(reason: str, *names: str) -> ModelError:
        advice = "Use kind='cases' or kind='parametric'."
        return ModelError(f"The {kind} bootstrap is not valid here: {reason}. {advice}", names)

    if model.integrated:
        latent = list(model.integrated)
        raise refusal(f"the residuals would hold the latent {listed(latent)}", *latent)
    for name in model.likelihood_terms():
        family = snapshot.family(name) if name in model.responses else "Potential"
        if family not in LOCATION_SCALE:
            raise refusal(f"{name} is {family}, and not a location plus a scaled error", name)
        if kind == "wild" and not LOCATION_SCALE[family].is_symmetric:
            raise refusal(f"it flips the errors' signs, and those of {name} are skewed", name)
        parameters = parameters_of(distribution(snapshot, name))
        if others := sorted(snapshot.uses(parameters) & set(model.responses)):
            raise refusal(f"{name} depends on the response {listed(others)}", name)
    return _parameters(model)


@once_per_model
def _parameters(model: CompiledModel) -> Partial:
    graphs: dict[str, list[Any]] = {}
    for name in model.likelihood_terms():
        form = LOCATION_SCALE[model.snapshot.family(name)]
        parameters = parameters_of(distribution(model.snapshot, name))
        order = dict.fromkeys([form.location, form.scale, *range(len(parameters))])
        shape = model.responses[name].shape
        graphs[name] = [pt.broadcast_to(parameters[i], shape).astype("float64") for i in order]
    return to_jax([model.space.values], graphs)
