"""The files that a command writes. They are checked before any fitting, and cost no input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import click

from bayeswork.cli.console import printable

FIGURE = "a figure"
SUFFIXES = {"HTML": (".html", ".htm"), "netCDF": (".nc", ".nc4"), FIGURE: (".png", ".svg", ".pdf")}


def checked(path: Path | None, kind: str, others: Sequence[Path | None]) -> Path | None:
    """An absolute path, as a model file may change the working folder, that is safe to write."""
    if path is None:
        return None
    with _writing(path := path.absolute()):
        for other in filter(None, others):
            both_exist = path.exists() and other.exists()
            if path.resolve() == other.resolve() or (both_exist and path.samefile(other)):
                raise click.ClickException(
                    f"Writing {path} would overwrite the input file, or another output."
                )
        # A model file may read other files, which cannot be known before it has run.
        if path.is_file() and path.stat().st_size and _suffix(path) not in SUFFIXES[kind]:
            raise click.ClickException(f"This would overwrite {path}, which is not {kind}.")
        if not path.exists() or kind == "netCDF":  # which is written beside its place, and moved
            TemporaryFile(dir=path.resolve().parent).close()
    return path


def deliver(show: Callable[[], None], *files: tuple[Path | None, Callable[[Path], object]]) -> None:
    """Write the files, and then show the result. One step's failure does not cost the others."""

    def write(path: Path, writer: Callable[[Path], object]) -> None:
        with _writing(path):
            writer(path)
        written.append(path)

    def announce() -> None:
        for path in written:
            click.echo(f"Wrote {printable(str(path))}", err=True)

    written: list[Path] = []
    with ExitStack() as steps:  # which runs them all, last to first
        steps.callback(announce)
        steps.callback(show)
        for path, writer in reversed(files):
            if path:
                steps.callback(write, path, writer)


def _suffix(path: Path) -> str:
    return path.resolve().suffix.lower()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror or error}.") from error
