"""A checked full conditional as a step method for `pm.sample`."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from bayeswork.errors import ConditionalError, ModelError, listed
from bayeswork.graph.compiled import read
from bayeswork.graph.conditional import Conditional, block_of
from bayeswork.graph.pymc_point import PointMap
from bayeswork.methods.derivation import true_conditional
from bayeswork.methods.options import Seed
from bayeswork.methods.starts import dispersed_states
from bayeswork.methods.verification import verify


class GibbsStep(BlockedStep):
    """Redraws a variable, or a tuple of them, from a conditional written as for `bw.gibbs`.

    Make it inside the model, or pass `model=`. The conditional is checked at once, and a wrong one
    raises `ConditionalError`. It works on the natural scale, and PyMC gives the other variables its
    usual steps. `pm.sample` seeds each chain, so `rng` matters only if you call `step` yourself.

        with model:
            tree = pm.sample(step=[bw.GibbsStep("variance", conditional)])
    """

    name = "gibbs"

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        # PyMC's own __new__ would take the name for a value variable, and splits up blocks.
        step = object.__new__(cls)
        step.stats_dtypes, step.stats_dtypes_shapes = [{}], {}
        return step

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def __init__(
        self,
        variables: Any,
        conditional: Callable[..., Any],
        *,
        model: pm.Model | None = None,
        rng: Seed = None,
    ) -> None:
        model = pm.modelcontext(model)
        reading = read(model)
        if imputed := [name for name in reading.snapshot.free if name not in reading.space.values]:
            raise ModelError(
                f"pm.sample would impute {listed(imputed)}, which a conditional of the observed "
                "rows ignores. Drop the missing responses, or use bw.gibbs.",
                imputed,
            )
        self._names = block_of(reading, variables)
        written = Conditional(model, reading, self._names, conditional)
        starts = dispersed_states(reading, None, 2, np.random.default_rng(0))
        verify(reading, [written.step()], starts, partial(true_conditional, reading))

        self.vars = [model.rvs_to_values[model[name]] for name in self._names]
        self.rng = np.random.default_rng(rng)
        # From here on there must be no JAX: it hangs in the processes that pm.sample forks.
        # JAX warns of that at every fork, though nothing that runs there can be affected.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called.*JAX", RuntimeWarning)
        self._draw = written.without_jax()
        self._points = PointMap(model, reading.snapshot, self._names)
        self._data = [
            (each, each.get_value()) for each in model.data_vars if hasattr(each, "get_value")
        ]

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Take the chain's generator, and refuse data that the conditional was not made for."""
        super().setup_chain(rng, tune, draws)
        if changed := [
            each.name
            for each, value in self._data
            if not np.array_equal(each.get_value(), value, equal_nan=True)
        ]:
            raise ConditionalError(
                f"The data {listed(changed)} changed after the GibbsStep of {listed(self._names)} "
                "was made. Make it again.",
                self._names,
            )

    def step(self, point: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The point with this block redrawn."""
        state = self._points.natural(point)
        drawn = self._draw(state, self.rng.integers(2**63, dtype=np.uint64))
        return self._points.moved(point, state | drawn), [{}]
