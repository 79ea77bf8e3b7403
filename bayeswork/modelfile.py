"""Finds and runs a model file, and says where in it anything went wrong."""

import ast
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from bayeswork.errors import BayesworkError, ConditionalError, ModelError, listed, nearest

if TYPE_CHECKING:
    import pymc as pm

    from bayeswork.datafile import DataFile


def gallery() -> dict[str, Path]:
    """The gallery's files by name. Importing the package to find them would import pandas."""
    spec = find_spec("bayeswork.models")
    folders = (spec and spec.submodule_search_locations) or []
    return {path.stem: path for each in folders for path in sorted(Path(each).glob("[!_]*.py"))}


def description(path: Path) -> str:
    """The first line of a file's docstring, read without running the file."""
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]


def find(name: str) -> Path:
    """The file of a gallery model, or else the user's own."""
    models, path = gallery(), Path(name)
    if name in models or path.is_file():
        return models.get(name, path)
    hint = nearest(name, [*models, *map(str, path.parent.glob("*.py"))])
    if path.suffix or path.name != name:
        raise ModelError(f"There is no model file {name}.{hint}")
    raise ModelError(f"There is no model {name!r}.{hint} The gallery has {listed(models, 30)}.")


class ModelFile:
    """A Python file that has `build(data=None)`, and may have `conditionals(model)`."""

    def __init__(self, path: Path) -> None:
        """Compile the file, so that some mistakes show before anything slow is imported."""
        self.path = path.resolve()
        self._data: DataFile | None = None
        # Its own name could hide a library, as random.py would; "__main__" would run its script.
        self._module = ModuleType("__model__")
        self._module.__file__ = str(self.path)
        if path.suffix.lower() in (".csv", ".tsv", ".xls", ".xlsx"):
            raise ModelError(f"{path} is data. Name a model, and pass this file with --data.")
        try:
            with self.locating_errors():
                tree = ast.parse(self.path.read_bytes(), self.path)
                self._code = compile(tree, self.path, "exec", dont_inherit=True)
        except OSError as error:
            raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
        imports_all = any(isinstance(n, ast.alias) and n.name == "*" for n in ast.walk(tree))
        if "build" not in self._code.co_names and not imports_all:
            raise self._no_build()

    def build(self, data: DataFile | None = None) -> pm.Model:
        """Run the file, and call its `build`."""
        import pymc as pm

        from bayeswork.graph.compiled import as_pymc

        import_module("bayeswork.analysis")  # before the file's neighbours can hide a library
        self._data = data
        sys.modules[self._module.__name__] = self._module  # dataclasses and pickle look there
        with self._as_script(), self.locating_errors(), _refusing_fractional_counts():
            exec(self._code, vars(self._module))
            build = getattr(self._module, "build", None)
            if not callable(build):
                raise self._no_build()
            arguments = [] if data is None else [data.frame]
            if not _accepts(build, arguments):
                way_out = "Define it as build(data=None)" if data else "Pass a file with --data"
                raise ModelError(
                    f"build{inspect.signature(build)} in {self.path.name} cannot be called "
                    f"{'with' if data else 'without'} data. {way_out}."
                )
            model = as_pymc(build(*arguments))
        if not isinstance(model, pm.Model):
            raise ModelError(
                f"build() in {self.path.name} must return a pm.Model, but returned "
                f"{'nothing' if model is None else type(model).__name__}."
            )
        return model

    def conditionals(self, model: pm.Model) -> Mapping[str, Callable[..., Any]] | None:
        """The file's Gibbs conditionals for the model that it built, if it has any."""
        function = getattr(self._module, "conditionals", None)
        if function is None:
            return None
        with self._as_script(), self.locating_errors():
            found = function(model) if callable(function) and _accepts(function, [model]) else None
        if not isinstance(found, Mapping):
            raise ConditionalError(
                f"conditionals in {self.path.name} must be a function that takes the model and "
                "returns a dict, with a function for each free variable."
            )
        return found

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Turn an exception that came through the user's code into an error that says where.

        Any other is bayeswork's own, and keeps its traceback.
        """
        try:
            yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            places = [(Path(frame.filename), frame.lineno) for frame in frames]
            if isinstance(error, SyntaxError):
                places.append((Path(error.filename or self.path), error.lineno or 1))
            places = [place for place in places if self._is_users(place[0])]
            if not places:
                raise
            file, line = places[-1]
            place = f"{file.relative_to(self.path.parent)}, line {line}"
            raise ModelError(f"{place}: {self._explained(error)}") from error

    def _is_users(self, file: Path) -> bool:
        # The model's folder may hold a virtual environment, or bayeswork itself.
        libraries = (Path(__file__).parent, Path(inspect.getfile(ast)).parent)
        is_library = "site-packages" in file.parts or any(map(file.is_relative_to, libraries))
        return file == self.path or (file.is_relative_to(self.path.parent) and not is_library)

    def _explained(self, error: BaseException) -> str:
        if isinstance(error, BayesworkError):
            return str(error)
        detail = error.msg if isinstance(error, SyntaxError) else str(error).strip()
        lines = [f"{type(error).__name__}: {detail}".removesuffix(": ")]
        if self._data is None:
            if "'NoneType' object" in detail:
                lines.append("No --data was given, so build() was called without data.")
        elif (key := _failed_lookup(error)) and key not in self._data.frame:
            columns = list(self._data.frame)
            lines.append(
                f"{self._data.path} has no such column.{nearest(key, columns)} "
                f"Its columns are {listed(map(repr, columns), 50)}."
            )
            if key in self._data.frame.head().astype(str).to_numpy():
                lines.append("The name stands in a lower row. Remove the title above the header.")
        elif re.search(r"\bnan\b", detail, re.I) and (gaps := self._data.frame.isna().sum()).any():
            counts = listed(f"{count} in {name!r}" for name, count in gaps[gaps > 0].items())
            lines.append(f"{self._data.path} has missing values: {counts}. Fill or drop them.")
        else:  # an unreadable column may be the cause, used in a way that its cells cannot see
            lines += [finding.message for finding in self._data.findings]
        return "\n".join(lines)

    def _no_build(self) -> ModelError:
        return ModelError(
            f"{self.path.name} has no build function. Put the model in `def build(data=None):` "
            "and return the pm.Model."
        )

    @contextmanager
    def _as_script(self) -> Iterator[None]:
        """Give the file the import path and the arguments that `python file.py` would."""
        folder, arguments = str(self.path.parent), sys.argv
        sys.path.insert(0, folder)
        sys.argv = [str(self.path)]
        try:
            yield
        finally:
            sys.argv = arguments
            # Its functions may still import a neighbour, but libraries now come first.
            sys.path[:] = [*(each for each in sys.path if each != folder), folder]


def _accepts(function: Callable[..., Any], arguments: list[Any]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True


def _failed_lookup(error: BaseException) -> str | None:
    """What was asked of a DataFrame, if the error is that it has no such thing."""
    import pandas as pd

    if isinstance(error, AttributeError) and isinstance(error.obj, pd.DataFrame):
        return error.name
    *_, (raiser, _) = traceback.walk_tb(error.__traceback__)
    from_pandas = raiser.f_globals.get("__name__", "").startswith("pandas.")
    return str(error.args[0]) if isinstance(error, KeyError) and from_pandas else None


@contextmanager
def _refusing_fractional_counts() -> Iterator[None]:
    """PyMC cuts an observed 2.7 to 2 for a discrete distribution, and keeps no trace of it.

    So the data are looked at on their way in, which holds however the file filtered or sorted them.
    """
    import numpy as np
    import pymc as pm

    register = pm.Model.register_rv

    def checked(model: pm.Model, rv: Any, name: str, **options: Any) -> Any:
        observed = options.get("observed")
        is_array = isinstance(observed, list | tuple) or hasattr(observed, "__array__")
        if is_array and not hasattr(observed, "owner"):
            # Converting also lets a cell that is not a number say so, which PyMC's error does not.
            values = np.ma.masked_invalid(np.ma.asarray(observed, dtype=float)).compressed()
            if rv.dtype.startswith("int") and (fractions := values[values % 1 != 0]).size:
                raise ModelError(
                    f"{name} has a discrete distribution, but its data hold {fractions[0]}. "
                    "Give whole numbers, or use a continuous distribution.",
                    [name],
                )
        return register(model, rv, name, **options)

    pm.Model.register_rv = checked
    try:
        yield
    finally:
        pm.Model.register_rv = register
