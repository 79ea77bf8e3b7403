"""Shows a result in a terminal, as plain text, or in a notebook, from one description of it."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from bayeswork.errors import Finding


@dataclass(frozen=True)
class Page:
    """Titled tables whose cells are already text, then findings."""

    tables: Sequence[tuple[str, pd.DataFrame]]
    findings: Sequence[Finding]


class Displayed:
    """Gives a result its three views. Users' names are always shown as text, never as markup."""

    def _page(self) -> Page:
        raise NotImplementedError

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        page = self._page()
        for title, frame in page.tables:
            yield _text(title, "bold")
            yield from map(_table, _fitting(frame, options.max_width))
        if page.findings:
            yield _text("Findings", "bold")
            findings = Table.grid(padding=(0, 1))
            for finding in page.findings:
                findings.add_row(" •", _text(str(finding)))
            yield findings

    def __repr__(self) -> str:
        text = io.StringIO()
        Console(file=text, width=100, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).strip()

    def _repr_html_(self) -> str:
        page = self._page()
        tables = [f"<p><b>{escape(title)}</b></p>{html_table(t)}" for title, t in page.tables]
        findings = [f"<li>{escape(str(finding))}</li>" for finding in page.findings]
        # The class stops Jupyter from typesetting what lies between two dollar signs.
        return f'<div class="tex2jax_ignore">{"".join(tables)}<ul>{"".join(findings)}</ul></div>'


def html_table(frame: pd.DataFrame) -> str:
    """A table of text cells, escaped, with each line break kept."""
    head = "".join(f"<th>{escape(str(title))}</th>" for title in [frame.index.name, *frame.columns])
    rows = [
        f"<tr><th>{escape(str(label))}</th>"
        + "".join(f"<td>{escape(cell).replace('\n', '<br>')}</td>" for cell in cells)
        + "</tr>"
        for label, *cells in frame.itertuples()
    ]
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot send commands to a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def _fitting(frame: pd.DataFrame, width: int) -> Iterator[pd.DataFrame]:
    """A wide table in parts, since a number that is folded over two lines would be misread."""

    def needs(cells: Iterable[object]) -> int:
        return 2 + max(cell_len(line) for cell in cells for line in str(cell).split("\n"))

    room = width - 1 - min(needs([frame.index.name, *frame.index]), width // 3)
    start, used = 0, 0
    for end, (title, cells) in enumerate(frame.items()):
        own = needs([title, *cells])
        if used and used + own > room:
            yield frame.iloc[:, start:end]
            start, used = end, 0
        used += own
    yield frame.iloc[:, start:]


def _table(frame: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(_text(str(frame.index.name)), overflow="fold")
    for title in frame.columns:
        table.add_column(_text(str(title)), justify="right", no_wrap=True)
    for label, *cells in frame.itertuples():
        table.add_row(_text(str(label)), *map(_text, cells))
    return table
