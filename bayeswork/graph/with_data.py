"""Copies a model with other data, of any length, in its `pm.Data` and its observed variables."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors
from pytensor.graph.traversal import toposort

from bayeswork.errors import ModelError
from bayeswork.graph.named_dims import has_named_dims


def with_data(model: pm.Model, data: Mapping[str, NDArray[Any]]) -> pm.Model:
    """`data` is keyed by the names of `pm.Data` and observed variables. The rest are kept."""
    if any(map(has_named_dims, model.named_vars.values())):
        raise ModelError("A pymc.dims model cannot take new data. Pass a function that builds it.")
    arrays = {name: _cast(model[name], np.asarray(values)) for name, values in data.items()}
    for response, container in containers(model).items():
        if response in arrays or container in arrays:
            values = arrays[response if response in arrays else container]
            arrays |= {response: _cast(model[response], values), container: values}
    lengths = {
        dim: length
        for name, array in arrays.items()
        for dim, length in zip(model.named_vars_to_dims.get(name, ()), array.shape, strict=False)
    }

    copy, new = pm.Model(model=None), {}
    for dim, length in model.dim_lengths.items():
        labels = model.coords.get(dim)
        size = lengths.get(dim) or (int(length.eval()) if labels is None else len(labels))
        copy.add_coord(dim, labels if labels and len(labels) == size else None, length=size)
        new[length] = copy.dim_lengths[dim]
    for each in model.data_vars:
        values = arrays.get(each.name, each.get_value())
        new[each] = pytensor.shared(values, each.name)
    for node in toposort([*model.named_vars.values(), *model.rvs_to_values.values()]):
        inputs = [new.get(each, each) for each in node.inputs]
        outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
        for old, output in zip(node.outputs, outputs, strict=True):
            new.setdefault(old, output)
            shape = arrays[old.name].shape if old.name in arrays else None
            if old in model.observed_RVs and shape is not None and shape != old.type.shape:
                new[old] = change_dist_size(output, shape[: len(shape) - node.op.ndim_supp])

    for name, old in model.named_vars.items():
        variable, dims = new.get(old, old), model.named_vars_to_dims.get(name)
        if old in model.observed_RVs:
            value = model.rvs_to_values[old]
            observed = arrays[name] if name in arrays else new.get(value, value)
            copy.register_rv(variable, name, observed=observed, dims=dims)
        elif old in model.free_RVs:
            transform, start = model.rvs_to_transforms[old], model.rvs_to_initial_values[old]
            copy.register_rv(variable, name, dims=dims, default_transform=transform, initval=start)
        elif old in model.data_vars:
            copy.register_data_var(variable, dims)
        else:
            variable.name = name
            (copy.potentials if old in model.potentials else copy.deterministics).append(variable)
            copy.add_named_variable(variable, dims)
    order = {rv.name: position for position, rv in enumerate(model.free_RVs)}
    copy.free_RVs.sort(key=lambda rv: order[rv.name])  # results list them in this order
    return copy


def containers(model: pm.Model) -> dict[str, str]:
    """For each observed variable whose data are in a `pm.Data`, the name of that."""
    found = {}
    for rv in model.observed_RVs:
        value = model.rvs_to_values[rv]
        while value.owner and str(value.owner.op).startswith(("Cast", "SpecifyShape")):
            value = value.owner.inputs[0]
        if value in model.data_vars:
            found[rv.name] = value.name
    return found


def held_covariates(model: pm.Model, given: Collection[str], rows: int) -> dict[str, NDArray[Any]]:
    """The likelihood's arrays with a value for each row, apart from the `given` ones."""
    held = {}
    for each in ancestors([*model.observed_RVs, *model.potentials]):
        if isinstance(each, pt.TensorVariable) and not each.owner and each.name not in given:
            array = each.get_value() if isinstance(each, SharedVariable) else np.asarray(each.data)
            for axis in np.flatnonzero(np.array(array.shape) == rows)[:1]:
                if (array != array.take([0], axis)).any():
                    held[each.name or f"an unnamed array of shape {array.shape}"] = array
    return held


def _cast(variable: Any, values: Any) -> NDArray[Any]:
    name = variable.name
    if values.dtype.kind not in "biuf" or values.ndim != variable.ndim:
        raise ModelError(
            f"The model's {name} needs numbers with {variable.ndim} axes, but the data have "
            f"{values.dtype} of shape {values.shape}.",
            [name],
        )
    if not np.isfinite(values).all():
        raise ModelError(f"The simulated {name} holds values that are not finite.", [name])
    cast: NDArray[Any] = values.astype(variable.dtype)
    if cast.dtype.kind == "f" or (cast == values).all():
        return cast
    raise ModelError(
        f"The model takes {name} as whole numbers, but the data hold "
        f"{values[cast != values].flat[0]:g}. Build it from floats, or mend the truth.",
        [name],
    )
