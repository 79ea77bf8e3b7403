"""Run the named notebooks, or all of them, and save their outputs in place."""

import sys
from pathlib import Path

import nbformat
from nbclient import execute

folder = Path(__file__).parent
for path in sys.argv[1:] or sorted(folder.glob("*.ipynb")):
    print(path)
    notebook = nbformat.read(path, as_version=4)
    # Timings would change every cell of the file on every run.
    execute(notebook, cwd=str(folder), record_timing=False, coalesce_streams=True)
    nbformat.write(notebook, path)
