"""Rewrite what the docs take from the product: the API page, examples' output, and the figure.

`python docs/refresh.py api` rewrites only the API page, and fits nothing.
"""

import argparse
import tempfile
from contextlib import chdir
from pathlib import Path

import examples
import reference
from matplotlib import pyplot

DOCS = examples.ROOT / "docs"


def refresh_outputs(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    if all(example["shown"] is None for example in examples.EXAMPLE.finditer(text)):
        return
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        results = list(examples.run(page))
    for example, printed in reversed(results):  # from the end, so that positions stay true
        if example["shown"] is not None:
            start, end = example.span("shown")
            text = text[:start] + examples.excerpt(printed, example["shown"]) + text[end:]
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=["api"])
    only_api = parser.parse_args().only
    (DOCS / "api.md").write_text(reference.page(), encoding="utf-8")
    if only_api:
        return
    pyplot.switch_backend("agg")
    readme, *others = examples.PAGES
    refresh_outputs(readme)
    pyplot.savefig(DOCS / "readme.png", dpi=90)  # the figure that its example drew
    for page in others:
        refresh_outputs(page)


if __name__ == "__main__":
    main()
