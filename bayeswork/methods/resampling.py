"""The kinds of bootstrap. Each makes batches of data sets like the one observed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize_scalar

from bayeswork.errors import ModelError, listed
from bayeswork.graph.censoring import limits_of
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.location import location_and_scale
from bayeswork.methods.maximum import Maximum
from bayeswork.methods.options import require_count
from bayeswork.methods.reporting import natural
from bayeswork.methods.units import units_of
from bayeswork.numerics.batching import Floats, Mask, map_draws
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.units import Counts, Units

#: The options that say how the rows were sampled.
DESIGN = ("strata", "groups", "block")
#: Each kind, and the options that it takes.
KINDS = {
    "cases": DESIGN,
    "parametric": (),
    "residual": (),
    "wild": ("groups",),
    "bayesian": ("strata", "groups"),
}


@dataclass(frozen=True)
class Scheme:
    """How the user asked for the data to be resampled."""

    kind: str | None = None
    strata: ArrayLike | None = None
    groups: ArrayLike | None = None
    block: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in (None, *KINDS):
            raise ValueError(f"kind must be one of {listed(map(repr, KINDS))}; got {self.kind!r}.")
        if self.kind and (unused := [name for name in self.given if name not in KINDS[self.kind]]):
            raise ValueError(f"kind={self.kind!r} takes no {listed(unused)}. Use kind='cases'.")
        if self.block is not None:
            require_count("block", self.block, 1)
            if len(self.given) > 1:
                raise ValueError("block cannot be combined with strata or groups.")

    @property
    def given(self) -> list[str]:
        return [name for name in DESIGN if getattr(self, name) is not None]


@dataclass(frozen=True)
class DataSets:
    """A batch of replicates: weights on the original rows, or else new responses.

    Weighting the terms moves each row's covariates with it, wherever in the graph they are.
    """

    count: int
    units: Units | None = None
    #: How often each unit was drawn, and the weight that this gives each row.
    counts: Counts | None = None
    weights: Counts | None = None
    #: In the order of the model's observed variables.
    responses: Sequence[NDArray[Any]] = ()

    def problems(self, model: CompiledModel, original: Objective) -> Objective:
        """A model's log-likelihood on each of the data sets."""
        if self.weights is None:
            return replace(
                original, replicated=dict(zip(model.responses, self.responses, strict=True))
            )
        return replace(original, weights=model.rows.term_weights(self.weights))


def weighted(units: Units, counts: Counts) -> DataSets:
    """The data sets in which each unit occurs so many times."""
    return DataSets(len(counts), units, counts, units.weights(counts))


@dataclass(frozen=True)
class Resampler:
    """One kind of bootstrap, ready to draw."""

    kind: str
    #: What is resampled, in words.
    unit: str
    draw: Callable[[np.random.Generator, int], DataSets]
    #: None if the kind draws no units.
    units: Units | None = None
    #: The coordinates whose variation this kind does not reproduce.
    blind: Mask | bool = False


def resampler(
    scheme: Scheme, model: CompiledModel, maximum: Maximum, rivals: Sequence[CompiledModel] = ()
) -> Resampler:
    """Simulations come from `model`. Units are those that it shares with its `rivals`."""
    models = [model, *rivals]
    has_units = not any(each.rows.indivisible for each in models)
    kind = scheme.kind or ("cases" if has_units or scheme.given else "parametric")
    weights = maximum.objective.weights
    if weights is not None and kind not in ("cases", "bayesian"):
        raise ModelError(f"A {kind} bootstrap needs a row for each individual, not weights.")
    if kind == "parametric":
        return Resampler(kind, model.rows.unit, _parametric(model, maximum))
    if kind == "residual":
        return Resampler(kind, model.rows.unit, _residual(model, maximum))
    errors = _Errors(model, maximum, kind) if kind == "wild" else None

    occurrences = None if weights is None else model.rows.by_unit(weights[0]).astype(float)
    units, unit = units_of(models, scheme.strata, scheme.groups, scheme.block, occurrences)
    if errors:
        return Resampler(kind, unit, errors.flipped(units), units, errors.of_spread_alone())
    counts = units.draw if kind == "cases" else units.dirichlet
    return Resampler(kind, unit, lambda rng, count: weighted(units, counts(rng, count)), units)


type _Draw = Callable[[np.random.Generator, int], DataSets]


def require_known_limits(model: CompiledModel) -> None:
    """Refuse to simulate censored data unless every row's limit is a real one."""
    for name in model.responses:
        if (limits := limits_of(model.snapshot, name)) and limits.are_unknown:
            raise ModelError(
                f"Only the censored rows of {name} have a limit, so simulated data would have too "
                "many events. Use kind='cases', or give every row the limit that it really had.",
                [name],
            )


def _parametric(model: CompiledModel, maximum: Maximum) -> _Draw:
    """Keep the covariates, and draw new latent values and responses from the fitted model."""
    simulator = model.simulator
    require_known_limits(model)
    fitted = natural(model.space, maximum.summit.point[None])
    arguments = map_draws(model.simulator_arguments, fitted, maximum.objective.cost)

    def draw(rng: np.random.Generator, count: int) -> DataSets:
        drawn = simulator.draw(rng, arguments, count)
        return DataSets(count, responses=[drawn[name] for name in model.responses])

    return draw


def _residual(model: CompiledModel, maximum: Maximum) -> _Draw:
    """Keep the covariates, and deal the centred, standardised residuals out again."""
    errors = _Errors(model, maximum, "residual")
    pools = {name: errors.centred(name).ravel() for name in model.responses}
    lengths = [stratum.size for stratum in model.rows.strata]
    sizes = np.repeat(lengths, lengths)  # responses on the same rows take from the same donor
    bounds = lengths[0] if len(lengths) == 1 else sizes  # one bound is several times faster

    def draw(rng: np.random.Generator, count: int) -> DataSets:
        donors = model.rows.split(rng.integers(bounds, size=(count, len(sizes))))
        return errors.data_sets({name: pools[name][donors[name]] for name in pools})

    return draw


class _Errors:
    """The fitted model as location + scale * error."""

    def __init__(self, model: CompiledModel, maximum: Maximum, kind: str) -> None:
        self._model, self._maximum = model, maximum
        self._parameters = location_and_scale(model, kind)
        self._fitted = self._at(maximum.summit.point[None])
        self._errors = {
            name: (y - self._fitted[name][0][0]) / self._fitted[name][1][0]
            for name, y in model.responses.items()
        }

    def data_sets(self, errors: Mapping[str, Floats]) -> DataSets:
        responses = [
            self._fitted[name][0] + self._fitted[name][1] * errors[name] for name in self._errors
        ]
        return DataSets(len(responses[0]), responses=responses)

    def centred(self, name: str) -> Floats:
        """Shifted to the likelihood's own centre: mean 0 if normal, median 0 if Laplace.

        Without an intercept they are not there already, and every replicate would be shifted.
        """
        objective, point = self._maximum.objective, self._maximum.summit.point
        y, scale = self._model.responses[name], self._fitted[name][1][0]

        def misfit(shift: float) -> float:
            responses = {**objective.responses, name: y - shift * scale}
            return -float(replace(objective, responses=responses).pointwise(point).sum())

        return np.asarray(self._errors[name] - minimize_scalar(misfit, (-0.01, 0.01)).x)

    def flipped(self, units: Units) -> _Draw:
        """Each unit keeps its own residuals, with a random sign."""

        def draw(rng: np.random.Generator, count: int) -> DataSets:
            coins = rng.integers(2, size=(count, len(units.stratum)), dtype=bool)
            signs = units.weights(2 * coins.astype(np.float32) - 1)
            by_name = self._model.rows.split(signs)
            return self.data_sets({name: by_name[name] * e for name, e in self._errors.items()})

        return draw

    def of_spread_alone(self) -> Mask:
        """The coordinates that set the errors' size or shape, which flipping signs never varies."""
        space, point = self._model.space, self._maximum.inside
        start = self._at(point[None])
        moves = np.zeros((space.size, 2), bool)  # the location; the rest
        for i in range(space.size):
            step = (np.arange(space.size) == i) * (0.1 * np.abs(point) + 0.1)
            for name, moved in self._at((point + step)[None]).items():
                changed = [(a != b).any() for a, b in zip(moved, start[name], strict=True)]
                moves[i] |= changed[0], any(changed[1:])
        if both := list(dict.fromkeys(space.owners[moves.all(axis=1)].tolist())):
            raise ModelError(
                f"The wild bootstrap is not valid here: {listed(both)} sets both the mean and the "
                "spread, and flipping signs never varies the spread. Use kind='cases'.",
                both,
            )
        return moves[:, 1]

    def _at(self, points: Floats) -> dict[str, list[Floats]]:
        draws, cost = natural(self._model.space, points), self._maximum.objective.cost
        return dict(map_draws(self._parameters, draws, cost))
