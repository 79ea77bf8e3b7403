"""The file format of a saved analysis: netCDF groups for ArviZ, and a description of the rest.

The description is JSON, in the group `bayeswork`. It holds small arrays itself, and points to
large ones, which are stored once. Reading runs no code and makes only the classes it is given.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5netcdf
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayeswork.errors import FileError

FORMAT = 1
GROUP = "bayeswork"
MAX_INLINE = 256
#: What HDF5, xarray and the classes' constructors raise when a file is not as it was written.
DAMAGE = (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError)

type Fields = Callable[[Any], dict[str, Any]]


def write(path: str | os.PathLike[str], tree: xr.DataTree, value: Any, fields_of: Fields) -> Path:
    """Save `tree` for ArviZ, and `value` whole. The file appears complete or not at all."""
    groups = {name: _portable(node.to_dataset()) for name, node in tree.children.items()}
    encoder = _Encoder(groups, fields_of)
    text = json.dumps(encoder.encode(value)).encode()
    own = {name: (f"{name}_length", array) for name, array in encoder.arrays.items()}
    own["description"] = ("description_length", np.frombuffer(text, np.uint8))
    groups[GROUP] = xr.Dataset(own, attrs={"sha256": hashlib.sha256(text).hexdigest()})
    whole = xr.DataTree.from_dict(groups)
    whole.attrs = {"bayeswork_format": FORMAT}

    target = Path(path).resolve()
    try:
        with TemporaryDirectory(dir=target.parent, prefix=".saving-") as folder:
            whole.to_netcdf(draft := Path(folder, "draft.nc"), engine="h5netcdf")
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from error
    return Path(path)


def read(path: str | os.PathLike[str], makers: Mapping[str, Callable[..., Any]]) -> Any:
    """The value that was saved. `makers` builds each class, by its name, from its fields."""
    try:
        with Path(path).open("rb") as file:
            try:
                with h5netcdf.File(file, "r") as tree:  # xarray would first label every array
                    return _Decoder(tree, makers).decode(_description(tree, path))
            except DAMAGE as error:
                raise FileError(
                    f"{path} is damaged, or is not a netCDF file saved by bayeswork ({error})."
                ) from error
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}.") from error


def _description(tree: h5netcdf.File, path: object) -> Any:
    if "bayeswork_format" not in tree.attrs:
        raise FileError(f"{path} was not saved by bayeswork. Open it with ArviZ's from_netcdf.")
    if (version := int(tree.attrs["bayeswork_format"])) > FORMAT:
        raise FileError(
            f"{path} is in format {version}, from a newer bayeswork; this one reads up to format "
            f"{FORMAT}. Upgrade bayeswork to open it."
        )
    text = tree[GROUP]["description"][...].tobytes()
    if hashlib.sha256(text).hexdigest() != tree[GROUP].attrs["sha256"]:
        raise ValueError("its description has changed")
    return json.loads(text)


def _portable(dataset: xr.Dataset) -> xr.Dataset:
    """netCDF has no mixed labels, and takes only text and numbers as attributes."""
    labels = {
        name: (coord.dims, np.array([str(each) for each in coord.to_numpy()]))
        for name, coord in dataset.coords.items()
        if coord.dtype.kind not in "iufbM" and coord.ndim == 1
    }
    attributes = {key: str(value) for key, value in dataset.attrs.items()}
    bare = dataset.assign_coords(labels).copy()  # drop_attrs would copy every array too
    for variable in bare.variables.values():
        variable.attrs = {}
    bare.attrs = attributes
    return bare


def _digest(array: NDArray[Any]) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() + array.dtype.name


class _Encoder:
    """Turns a value into JSON, in which everything but text, numbers and lists is {type: parts}."""

    def __init__(self, groups: Mapping[str, xr.Dataset], fields_of: Fields) -> None:
        self._fields_of = fields_of
        self.arrays: dict[str, NDArray[Any]] = {}
        self._digests: dict[int, tuple[NDArray[Any], str]] = {}
        self._places = {
            self._digest(array.to_numpy()): [group, name]
            for group, dataset in groups.items()
            for name, array in dataset.items()
            if array.dtype.kind in "iuf" and array.size > MAX_INLINE
        }

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [self.encode(each) for each in value]
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return {"numbers": self._numbers(value)}
        kind, *parts = self._parts(value)
        return {kind: self.encode(parts)}

    def _parts(self, value: Any) -> tuple[Any, ...]:
        match value:
            case tuple():
                return "tuple", *value
            case np.ndarray() if value.dtype.kind in "mM":
                return "times", value.view("int64"), value.dtype.name
            case np.ndarray():
                return "labels", value.ravel().tolist(), value.shape, value.dtype.kind == "U"
            case xr.DataTree():
                return "tree", value.to_dict()
            case xr.Dataset():
                arrays, coords = (
                    {name: (each.dims, each.to_numpy()) for name, each in group.items()}
                    for group in (value.data_vars, value.coords)
                )
                return "dataset", arrays, coords, dict(value.attrs)
            case pd.Index():
                levels = [value.get_level_values(i).to_numpy() for i in range(value.nlevels)]
                return "index", levels, list(value.names)
            case pd.Series():
                return "series", value.to_numpy(), value.index, value.name
            case pd.DataFrame():
                return "frame", [c.to_numpy() for _, c in value.items()], value.index, value.columns
            case Mapping():
                return "dict", *map(list, value.items())
            case _ if dataclasses.is_dataclass(value):
                return "object", type(value).__name__, self._fields_of(value)
        return "text", str(value)  # a label of some other type, which is only ever shown

    def _digest(self, array: NDArray[Any]) -> str:
        if id(array) not in self._digests:  # the array is kept, so that no other gets its id
            self._digests[id(array)] = array, _digest(array)
        return self._digests[id(array)][1]

    def _numbers(self, array: NDArray[Any]) -> list[Any]:
        if array.size <= MAX_INLINE:
            return [array.dtype.name, array.shape, array.ravel().tolist(), None]
        if (digest := self._digest(array)) not in self._places:
            self._places[digest] = [GROUP, name := f"array_{len(self.arrays)}"]
            self.arrays[name] = array.ravel()
        return [array.dtype.name, array.shape, self._places[digest], digest]


class _Decoder:
    def __init__(self, tree: h5netcdf.File, makers: Mapping[str, Callable[..., Any]]) -> None:
        self._tree = tree
        self._builders: dict[str, Callable[..., Any]] = {
            "tuple": lambda *items: items,
            "times": lambda counts, dtype: counts.view(_plain_type(dtype, "mM")),
            "labels": _labels,
            "tree": xr.DataTree.from_dict,
            "dataset": xr.Dataset,
            "index": _index,
            "series": lambda values, index, name: pd.Series(values, index, name=name),
            "frame": lambda values, index, columns: pd.DataFrame(
                dict(enumerate(values)), index
            ).set_axis(columns, axis=1),
            "dict": lambda *pairs: dict(pairs),
            "object": lambda name, fields: makers[name](**fields),
            "text": str,
        }

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(each) for each in value]
        if not isinstance(value, dict):
            return value
        [(kind, parts)] = value.items()
        return (
            self._numbers(*parts)
            if kind == "numbers"
            else self._builders[kind](*self.decode(parts))
        )

    def _numbers(self, dtype: str, shape: list[int], content: Any, digest: str | None) -> Any:
        values = content if digest is None else self._tree[content[0]][content[1]][...]
        array = np.asarray(values, _plain_type(dtype, "biuf")).reshape(shape)
        if digest is not None and digest != _digest(array):
            raise ValueError(f"the values of {content[1]} have changed")
        return array


def _plain_type(name: str, kinds: str) -> np.dtype[Any]:
    if (dtype := np.dtype(name)).kind not in kinds:
        raise ValueError(f"it has an array of {name}")
    return dtype


def _labels(items: list[Any], shape: tuple[int, ...], is_text: bool) -> NDArray[Any]:
    return (np.array(items, str) if is_text else np.fromiter(items, object)).reshape(shape)


def _index(levels: list[NDArray[Any]], names: list[Any]) -> pd.Index:
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels, names=names)
    return pd.Index(levels[0], name=names[0], tupleize_cols=False)
