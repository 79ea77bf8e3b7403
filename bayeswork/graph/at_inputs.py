"""A response's mean and distribution at new values of the model's named inputs.

New rows go through the model in batches of the original length. Every shape in the graph then
stays as the user wrote it, so nothing depends on how the model declares its sizes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Constant, ancestors
from pytensor.graph.traversal import toposort
from pytensor.scalar.basic import Cast

from bayeswork.errors import ModelError, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.families import (
    distribution,
    mean_of,
    parameters_of,
    uncensored,
    with_missing_rows,
)
from bayeswork.graph.interpret import evaluate
from bayeswork.graph.quantities import Lifted
from bayeswork.graph.row_slices import rows_of
from bayeswork.graph.simulator import Simulator
from bayeswork.graph.snapshot import Snapshot, substitute
from bayeswork.graph.to_jax import to_jax
from bayeswork.numerics.batching import map_draws
from bayeswork.numerics.draws import count_of
from bayeswork.numerics.partial import Partial

type Arrays = Mapping[str, NDArray[Any]]


class AtInputs:
    """`inputs` are the new values by name, and `fresh` the effects of new groups.

    The mean is that of a typical new group, whose effects are at their own mean.
    """

    def __init__(
        self, snapshot: Snapshot, response: str, inputs: Arrays, fresh: Sequence[str]
    ) -> None:
        self.snapshot, self.response, self.fresh = snapshot, response, list(fresh)
        rv, y = with_missing_rows(snapshot, response)
        self._shape = y.shape
        self.length = self._shape[0] if self._shape else 1
        known = snapshot.data | snapshot.responses
        self.training = {name: known[name].astype(new.dtype) for name, new in inputs.items()}
        self.by_row = [n for n, a in self.training.items() if a.shape[:1] == (self.length,)]

        rv = uncensored(rv)
        self._simulator = Simulator({response: rv}, {response: self._shape})
        mean = self.typical(mean_of(rv, self._shape))
        self.has_mean = mean is not None
        mean = pt.full(self._shape, np.nan) if mean is None else mean.astype("float64")
        graphs = [mean if self._shape else mean[None], *self._simulator.arguments]
        self.placeholders = {
            name: pt.TensorType(array.dtype.name, array.shape)(name)
            for name, array in self.training.items()
        }
        self.as_trained = self._observed(graphs)
        self.graphs = self._opened(self.as_trained)
        shapes = self.at_start([graph.shape for graph in self.as_trained])
        self._has_rows = [tuple(shape[:1]) == (self.length,) for shape in shapes]
        #: The shape of one row's mean.
        self.mean_shape = tuple(shapes[0][1:].tolist())
        #: Set once it is known that a row's prediction depends on that row's inputs alone.
        self.is_row_by_row = False
        self._function = lru_cache(16)(self._make_function)
        self._effects = lru_cache(4)(self._make_effects)

    @classmethod
    def of(
        cls, model: CompiledModel, response: str, inputs: Arrays, fresh: Sequence[str]
    ) -> AtInputs:
        """One that lives as long as the model, for all inputs of these names and types."""
        made: dict[object, AtInputs] = model.at_inputs
        types = tuple((name, array.dtype) for name, array in inputs.items())
        if (key := (model.snapshot, response, types, tuple(fresh))) not in made:
            made[key] = cls(model.snapshot, response, inputs, fresh)
        return made[key]

    def blocks(
        self, inputs: Arrays, count: int, most: int, known: Sequence[str], lifted: Lifted
    ) -> Iterator[tuple[Partial, Partial, int]]:
        """Cut `count` new rows into blocks of about `most`.

        Yields two functions of the `known` variables' values, which give the block's mean and the
        arguments for `draw`, and the number of leading rows that are not padding.
        """
        n, given = self.length, (tuple(known), tuple(lifted.items()))
        width, batches = min(n, count, most), -(-count // n)
        together = min(batches, max(most // width, 1)) if width == n else 1
        for first in range(0, batches, together):
            rows = np.arange(first * n, (first + together) * n).reshape(together, n) % count
            batch = {
                name: array[rows] if name in self.by_row else np.stack([array] * together)
                for name, array in inputs.items()
            }
            batch, left = jax.device_put(batch), min(count - first * n, together * n)
            for start in range(0, min(left, n), width):
                index = np.tile(np.minimum(np.arange(start, start + width), n - 1), (together, 1))
                mean, arguments = (
                    Partial(_stacked, self._function(part, width, *given), batch, index)
                    for part in ("mean", "arguments")
                )
                yield mean, arguments, min(together * width, left - start)

    def element_labels(self) -> Sequence[Any] | None:
        """The coords of a row's mean: the response's own, or those of a category's chances."""
        snapshot, names = self.snapshot, [self.response]
        if snapshot.family(self.response) == "Categorical":
            [chances] = parameters_of(snapshot.observed[self.response])
            # A Deterministic is a copy of its expression, and either may have been passed on.
            copies = {name: snapshot.named[name] for name in snapshot.deterministics}
            names = [n for n, v in copies.items() if chances in (v, *_sole_input(v))]
        for dims in filter(None, map(snapshot.dims.get, names)):
            labels = snapshot.coords.get(dims[-1]) or ()
            if (len(set(labels)),) == (len(labels),) == self.mean_shape:
                return list(labels)
        return None

    def undefined(self, arguments: Sequence[NDArray[Any]], rows: int) -> NDArray[np.bool_]:
        """Which of a block's first `rows` have an argument that is NaN in every draw."""
        found = np.zeros(rows, bool)
        for each, has_rows in zip(arguments, self._has_rows[1:], strict=True):
            if has_rows:
                always = np.isnan(each).all(axis=0).reshape(math.prod(each.shape[1:3]), -1)
                found |= always[:rows].any(axis=1)
        return found

    def draw(self, rng: np.random.Generator, arguments: Sequence[NDArray[Any]], rows: int) -> Any:
        """A new observation for each draw of the arguments, and each of a block's first `rows`."""
        count = len(arguments[0])

        def drawn(index: NDArray[np.intp]) -> Any:
            chosen = [
                each.reshape(count, -1, *each.shape[3:])[:, index] if has_rows else each[:, 0]
                for each, has_rows in zip(arguments, self._has_rows[1:], strict=True)
            ]
            shape = (len(index), *self._shape[1:]) if self._shape else ()
            values = self._simulator.draw(rng, chosen, count, {self.response: shape})[self.response]
            return values if self._shape else values[:, None]

        if self.is_quick and self._shape:
            return drawn(np.arange(rows))
        firsts = range(0, rows, self.length)
        batches = [drawn((first + np.arange(self.length)) % rows) for first in firsts]
        return np.concatenate(batches, axis=1)[:, :rows]

    @property
    def is_quick(self) -> bool:
        """Whether NumPy draws the response directly, in any shape."""
        return self._simulator.is_plain

    def draw_effects(self, rng: np.random.Generator, draws: Arrays) -> dict[str, NDArray[Any]]:
        """The effects of new groups, for each draw of the parameters."""
        known = {name: draws[name] for name in self.snapshot.free if name in draws}
        simulator, arguments = self._effects(tuple(n for n in known if n not in self.fresh))
        own = {name: values for name, values in known.items() if name not in self.fresh}
        return simulator.draw(rng, map_draws(arguments, own, self.length), count_of(own))

    def _make_effects(self, names: Sequence[str]) -> tuple[Simulator, Partial]:
        snapshot = self.snapshot
        random = snapshot.given({name: snapshot.free[name] for name in self.fresh}, names)
        simulator = Simulator(random, {name: snapshot.initial[name].shape for name in random})
        return simulator, to_jax([{n: snapshot.values[n] for n in names}], simulator.arguments)

    def _make_function(self, part: str, width: int, known: Sequence[str], pairs: Any) -> Partial:
        """(values, inputs, index) -> the mean, or the simulator's arguments, in those rows."""
        index, lifted = pt.tensor("index", shape=(width,), dtype="int64"), dict(pairs)
        graphs = [
            rows_of(graph, index) if has_rows else graph
            for graph, has_rows in zip(self.graphs, self._has_rows, strict=True)
        ]
        is_mean = part == "mean"
        names = [name for name in known if name not in self.fresh]
        values = {n: self.snapshot.values[n] for n in names + self.fresh * (not is_mean)}
        values |= {each.name: each for each in lifted.values()}
        chosen = dict(enumerate(graphs[:1] if is_mean else graphs[1:]))
        outputs = list(substitute(chosen, lifted).values())
        return to_jax([values, self.placeholders, index], outputs)

    def typical(self, graph: Any) -> Any | None:
        """The graph with the fresh effects at their means; None if one has no typical value."""
        snapshot = self.snapshot
        for name in reversed(self.fresh):
            if graph is not None and name in snapshot.uses([graph]):
                value = snapshot.values[name]
                centre = mean_of(distribution(snapshot, name), value.type.shape)
                if centre is None or value.dtype != "float64":
                    return None
                graph = substitute({name: graph}, {value: centre.astype("float64")})[name]
        return graph

    def _observed(self, graphs: list[Any]) -> list[Any]:
        """Another response that this one depends on is an input like any other."""
        snapshot = self.snapshot
        given = {snapshot.values[n]: pt.constant(y, name=n) for n, y in snapshot.responses.items()}
        return list(substitute(dict(enumerate(graphs)), given).values())

    def _opened(self, graphs: list[Any]) -> list[Any]:
        """Put placeholders for the inputs, except beneath a summary such as their mean or SD.

        A summary is taken to be whatever has lost the rows' length. `require_row_by_row` catches
        the cases in which that guess is wrong.
        """
        named = [
            v for v in ancestors(graphs) if isinstance(v, Constant) and v.name in self.placeholders
        ]
        by_row = {v for v in named if v.name in self.by_row}
        nodes, reached = list(toposort(graphs)), set(by_row)
        for node in nodes:
            reached.update(node.outputs if reached.intersection(node.inputs) else ())
        arrays = [v for v in reached if isinstance(v, pt.TensorVariable)]
        shapes = self.at_start([v.shape for v in arrays]) if arrays else []
        summaries = {v for v, shape in zip(arrays, shapes, strict=True) if self.length not in shape}

        new = {
            v: v.type.clone(dtype=self.placeholders[v.name].dtype).filter_variable(
                self.placeholders[v.name]
            )
            for v in named
        }
        for node in nodes:
            if any(v in new for v in node.inputs) and summaries.isdisjoint(node.outputs):
                outputs = self._remade(node, [new.get(v, v) for v in node.inputs])
                new |= dict(zip(node.outputs, outputs, strict=True))
        for graph in graphs:  # an argument such as a binomial's trials
            if graph.dtype != new.get(graph, graph).dtype and not graph.dtype.startswith("float"):
                raise self._not_whole([new[graph]])
        return [new.get(graph, graph) for graph in graphs]

    def _remade(self, node: Any, inputs: list[Any]) -> list[Any]:
        """A node's outputs at other inputs, which may have fractions where it had integers."""
        pairs = zip(node.inputs, inputs, strict=True)
        widened = [new for old, new in pairs if old is not new and old.dtype != new.dtype]
        if not widened:
            return list(node.clone_with_new_inputs(inputs).outputs)
        try:
            outputs = list(node.op.make_node(*inputs).outputs)
        except (IndexError, TypeError) as error:  # it is an index
            raise self._not_whole(widened) from error
        if isinstance(getattr(node.op, "scalar_op", None), Cast) and "int" in outputs[0].dtype:
            raise self._not_whole(widened)
        return outputs

    def _not_whole(self, graphs: list[Any]) -> ModelError:
        sources = set(ancestors(graphs))
        names = [
            n for n, each in self.placeholders.items() if each in sources and "float" in each.dtype
        ]
        return ModelError(
            f"The model uses {listed(names)} as a code or a count, so it needs whole numbers.",
            names,
        )

    def at_start(
        self, graphs: list[Any], values: Arrays | None = None, inputs: Arrays | None = None
    ) -> list[NDArray[Any]]:
        """Some graphs' values at the initial point, with any of `values` and `inputs` put in."""
        known = self.snapshot.initial | dict(values or {})
        given = {self.snapshot.values[n]: pt.constant(known[n]) for n in self.snapshot.initial}
        given |= {
            self.placeholders[name]: pt.constant(array) for name, array in (inputs or {}).items()
        }
        return evaluate(substitute(dict(enumerate(graphs)), given).values())


def _sole_input(variable: Any) -> list[Any]:
    inputs = variable.owner.inputs if variable.owner else []
    return list(inputs) if len(inputs) == 1 else []


def _stacked(function: Partial, batches: Any, index: jax.Array, values: Any) -> Any:
    return jax.vmap(function, in_axes=(None, 0, 0))(values, batches, index)
