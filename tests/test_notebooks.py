"""The course. Each notebook asserts that bayeswork agrees with a calculation by hand."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import execute

FOLDER = Path(__file__).parents[1] / "notebooks"
each_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)


@pytest.mark.slow
@each_notebook
def test_notebook_runs_and_its_assertions_hold(path):
    execute(nbformat.read(path, as_version=4), cwd=str(FOLDER), timeout=600)


@each_notebook
def test_notebook_reads_without_being_run(path):
    cells = nbformat.read(path, as_version=4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]

    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    assert path.stat().st_size < 500_000
    for link in re.findall(r"\]\((\w+\.ipynb)\)", "".join(cell.source for cell in cells)):
        assert (FOLDER / link).exists()
