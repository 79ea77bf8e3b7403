"""What a command prints, and how it ends when something goes wrong."""

import io
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

from bayeswork.errors import BayesworkError

INTERRUPTED = 130  # the shell's code for Ctrl-C


def print_tables(result: Any, *footer: str) -> None:
    """Show a result, and some lines of plain text beneath it."""
    from rich.console import Console, Group
    from rich.text import Text

    page = Group(result, Text(printable("\n".join(["", *footer]))))
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every encoding has every name, or a ±
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.stdout.isatty():
        Console().print(page)
    else:  # a file has no edge to fold at
        console = Console(width=10_000)
        with console.capture() as capture:
            console.print(page)
        click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_json(document: Mapping[str, Any]) -> None:
    """Print one object."""
    from bayeswork.present import as_json

    click.echo(as_json.render(document))


@contextmanager
def without_traceback() -> Iterator[None]:
    """For what the user can mend. Any other exception is a bug, and keeps its traceback."""
    try:
        yield
    except click.UsageError:
        raise
    except (BayesworkError, click.ClickException) as error:
        raise click.ClickException(printable(str(error))) from error
    except MemoryError as error:
        raise click.ClickException(f"Out of memory. Ask for fewer draws. {error}") from error
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        sys.exit(INTERRUPTED)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Also moves the file descriptor, which compiled code and child processes write to."""
    stdout, saved = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def printable(text: str) -> str:
    """Text that cannot send commands to a terminal."""
    from bayeswork.present import display

    return display.printable(text)
