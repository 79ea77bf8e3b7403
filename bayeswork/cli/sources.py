"""Turns what the user typed, a formula or a name, into a model."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayeswork import modelfile
from bayeswork.errors import Finding, listed

if TYPE_CHECKING:
    from bayeswork.datafile import DataFile


class Formula:
    """A formula, with the options that say how to fit it."""

    def __init__(self, text: str, **settings: Any) -> None:
        self.title, self.inputs = text, list[Path]()
        self._settings = {name: value for name, value in settings.items() if value}

    def build(self, table: DataFile | None) -> Any:
        """The model. Its own findings include those on the table."""
        if table is None:
            raise click.UsageError("A formula needs its data. Pass a file with --data.")
        from bayeswork.formulas import formula

        return formula(self.title, table, **self._settings)

    def conditionals(self, model: Any) -> None:
        """A formula has no hand-written ones."""

    def labels(self, name: str, table: Any, model: Any) -> Any:
        """A column of the table, at the rows that the model kept."""
        from bayeswork.formulas import labels_of

        return labels_of(name, table, model)

    def findings(self, table: DataFile | None) -> list[Finding]:
        """None beyond the model's own."""
        return []

    def locating_errors(self) -> AbstractContextManager[None]:
        """Nothing of the user's runs once the model is built."""
        return nullcontext()


class File(modelfile.ModelFile):
    """A gallery model, or the user's own file."""

    def __init__(self, name: str) -> None:
        super().__init__(path := modelfile.find(name))
        self.title, self.inputs = path.stem, [path]

    def labels(self, name: str, table: Any, model: Any) -> Any:
        """The name of one of the model's inputs. The file may have reordered the table's rows."""
        if name not in model.named_vars and not hasattr(model, "design"):
            raise click.UsageError(
                f"The model has no input called {name!r}. Put a number for each row's label in "
                f"pm.Data({name!r}, ...), in the order of the response."
            )
        return name

    def findings(self, table: DataFile | None) -> list[Finding]:
        """What was found in reading the table."""
        return table.findings if table else []


def source_of(name: str, **settings: Any) -> Formula | File:
    """The formula or the file that was named. Only a formula takes `settings`."""
    if is_formula(name):
        return Formula(name, **settings)
    source = File(name)
    refuse_formula_options(**settings)
    return source


def is_formula(text: str) -> bool:
    """A path may have a tilde too."""
    return "~" in text and not text.endswith(".py") and not _is_file(text)


def _is_file(text: str) -> bool:
    return len(text) < 255 and Path(text).is_file()


def refuse_formula_options(**settings: Any) -> None:
    """For a command that was given no formula."""
    if flags := [f"--{name}".replace("priors", "prior") for name, v in settings.items() if v]:
        raise click.UsageError(f"Only a formula, such as 'y ~ x', takes {listed(flags)}.")


def table_of(data: Path | None, sheet: str | None) -> DataFile | None:
    """The data file, if there is one."""
    if data is None and sheet is not None:
        raise click.UsageError("--sheet needs a workbook. Pass one with --data.")
    from bayeswork import datafile

    return datafile.read(data, sheet) if data else None
