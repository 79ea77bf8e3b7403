"""The quantities whose intervals a study counts, and the true values that those should hold."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from bayeswork.errors import Finding, ModelError, listed
from bayeswork.lab.fitting import Fitter
from bayeswork.lab.truth import ModelWorld, World, true_array
from bayeswork.methods.mixtures import symmetry_of
from bayeswork.methods.options import VarNames
from bayeswork.methods.reporting import estimates, natural
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.objective import Objective


class Targets:
    """Without `var_names`, a quantity that a model truth has no value for is left out."""

    def __init__(self, fitter: Fitter, world: World, var_names: VarNames) -> None:
        self._fitter, self.shapes = fitter, fitter.model.quantities(var_names).shapes
        self._known = world.true_values() if isinstance(world, ModelWorld) else None
        self._untold = []
        if var_names is None and self._known is not None:
            self._untold = [name for name in self.shapes if not self._is_known(name)]
            if len(self._untold) < len(self.shapes):
                self.shapes = {n: s for n, s in self.shapes.items() if n not in self._untold}

    def _is_known(self, name: str) -> bool:
        """Whether the truth has this very quantity, and not one of other labels or another size."""
        if name not in (known := self._known or {}):
            return False
        with suppress(ModelError):
            return known[name].ndim == self._true(name, known).ndim
        return False

    def values(
        self, given: Mapping[str, Any] | None, seed: int
    ) -> tuple[Floats, str, list[Finding], float]:
        """The flat true values, their name, findings, and how many data sets they rest on."""
        findings: list[Finding] = []
        target = "the given true values"
        if given is None and self._known is None:
            summit, count = self._fitter.closest(np.random.default_rng([seed, 0, 1]))
            true = estimates(self._fitter.model.quantities(list(self.shapes)), summit)[0]
            message = (
                f"The true values are the model's closest to the truth, estimated from {count:,} "
                f"data sets together. Their own error, {count**-0.5:.3f} of sd, is in bias_mcse."
            )
            findings = [Finding("closest_values", (), message)]
            return true, "the values closest to the truth", findings, count
        if given is None:
            given, target = self._known or {}, "the truth's values of the same names"
            if self._untold:
                message = f"{listed(self._untold)} is left out: the truth has no such fixed value."
                findings.append(Finding("no_true_value", tuple(self._untold), message))
        if missing := [name for name in self.shapes if name not in given]:
            raise ModelError(
                f"There is no true value of {listed(missing)}. Pass true_values=.", missing
            )
        true = np.concatenate([self._true(name, given).ravel() for name in self.shapes])
        if (ordered := self._in_order(given)) is not None:
            true = ordered
            message = "The true components are put in the fits' order, by ascending location."
            findings.append(Finding("components_ordered", (), message))
        return true, target, findings, np.inf

    def _true(self, name: str, given: Mapping[str, Any]) -> Floats:
        model = self._fitter.model
        return true_array(model.snapshot, name, given[name], np.zeros(model.shapes[name]))

    def _in_order(self, given: Mapping[str, Any]) -> Floats | None:
        """The true values with a mixture's components renumbered as a fit's are, if they differ."""
        model, space = self._fitter.model, self._fitter.model.space
        free = {name: self._true(name, given) for name in space.values if name in given}
        is_enough = len(free) == len(space.values) or self.shapes.keys() <= free.keys()
        if not model.is_mixture or not is_enough:
            return None
        point = np.asarray(
            space.unconstrain({n: model.snapshot.initial[n] for n in space.values} | free)
        )
        objective = Objective(model.loglik, len(model.rows.of_term), model.responses)
        symmetry = symmetry_of(model, point, objective) if np.isfinite(point).all() else None
        if symmetry is None or not {*space.owners[symmetry.members[:, 0]]} <= free.keys():
            return None
        if (np.diff(order := symmetry.by_location(point)) > 0).all():
            return None
        values = natural(space, symmetry.permuted(point[None], order[None]))
        return np.asarray(model.quantities(list(self.shapes)).evaluate(values)[0])
