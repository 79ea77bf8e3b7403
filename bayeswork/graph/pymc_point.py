"""Goes between a point of PyMC's samplers, which is transformed, and the natural values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm

from bayeswork.graph.interpret import python_function
from bayeswork.graph.named_dims import LoweredTransform, has_named_dims
from bayeswork.graph.snapshot import Snapshot, substitute

type Values = dict[str, Any]


class PointMap:
    """For a step that changes `names`. It uses no JAX, and the transforms that the model has."""

    def __init__(self, model: pm.Model, snapshot: Snapshot, names: Sequence[str]) -> None:
        self._keys = {rv.name: model.rvs_to_values[rv].name for rv in model.free_RVs}
        values = {name: snapshot.values[name] for name in self._keys}
        stored, natural, forward = {}, dict[str, Any](), {}
        for rv in model.free_RVs:  # a support depends only on earlier variables
            name, transform = rv.name, model.rvs_to_transforms[rv]
            if transform is None:
                stored[name] = natural[name] = values[name].type()
                transformed = values[name]
            else:
                transform = (
                    LoweredTransform(transform, rv.dims) if has_named_dims(rv) else transform
                )
                inputs = snapshot.transform_inputs(name)
                transformed = transform.forward(values[name], *inputs)
                stored[name] = transformed.type.clone(shape=(None,) * transformed.ndim)()
                graph = {name: transform.backward(stored[name], *inputs)}
                natural |= substitute(graph, {values[n]: each for n, each in natural.items()})
            # If another variable's bound moves, its stored value must too, to stay the same.
            if snapshot.uses([transformed]) & set(names):
                forward[name] = transformed
        self._changed = [self._keys[name] for name in forward]
        self._backward = python_function(stored.values(), natural.values())
        self._forward = python_function(values.values(), forward.values())

    def natural(self, point: Values) -> Values:
        """Each free variable's natural value."""
        values = self._backward(*(point[key] for key in self._keys.values()))
        return dict(zip(self._keys, values, strict=True))

    def moved(self, point: Values, natural: Values) -> Values:
        """A copy of the point, with its keys in their order, that stands for these values."""
        values = self._forward(*(np.asarray(natural[name]) for name in self._keys))
        changed = zip(self._changed, values, strict=True)
        return point | {key: np.array(value, point[key].dtype) for key, value in changed}
