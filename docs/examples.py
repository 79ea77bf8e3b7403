"""Finds and runs the examples in the README and the manual.

Every `python` block of a page runs, in order, in one namespace. A `text` block directly below one
is its output. In that, a line `...` stands for lines left out, and the fence `text sampled` marks
numbers that have Monte Carlo error.
"""

import io
import math
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_LINES = r"(?:(?!```).*\n)*"
EXAMPLE = re.compile(
    rf"^```python\n(?P<code>{_LINES})```\n"
    rf"(?:\n```text(?P<sampled> sampled)?\n(?P<shown>{_LINES}))?",
    re.MULTILINE,
)
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
# A seed repeats exactly only on one machine. Between seeds, the README's numbers move by up to 6%.
SAMPLING_ERROR = 0.1


def run(page: Path) -> Iterator[tuple[re.Match[str], str]]:
    """Each example, with what it printed."""
    module, text = ModuleType("example"), page.read_text(encoding="utf-8")
    sys.modules[module.__name__] = module  # dataclasses look there
    for example in EXAMPLE.finditer(text):
        above = "\n" * text.count("\n", 0, example.start("code"))  # for a traceback's line numbers
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(above + example["code"], page, "exec"), vars(module))
        yield example, printed.getvalue()


def excerpt(printed: str, shown: str) -> str:
    """`printed`, cut as `shown` is: as many lines above the gap, and the same line below it."""
    head, gap, tail = shown.partition("\n...\n")
    if not gap:
        return printed
    lines = printed.splitlines(keepends=True)
    resume = lines.index(tail.splitlines(keepends=True)[0]) if tail else len(lines)
    return "".join([*lines[: head.count("\n") + 1], "...\n", *lines[resume:]])


def agrees(printed: str, example: re.Match[str]) -> bool:
    """Whether the page shows what was printed."""
    texts = example["shown"], excerpt(printed, example["shown"])
    if not example["sampled"]:
        return texts[0] == texts[1]
    words = [NUMBER.sub("#", text).replace("─", "").split() for text in texts]
    numbers = [map(float, NUMBER.findall(text)) for text in texts]
    return words[0] == words[1] and all(
        math.isclose(a, b, rel_tol=SAMPLING_ERROR) for a, b in zip(*numbers, strict=True)
    )
