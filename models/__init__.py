"""The gallery: one plain PyMC file a model. Each has `build(data=None)`, and may have
`conditionals(model)`. The data and their credit are in `data/`.
"""

from pathlib import Path

import pandas as pd


def load(name: str) -> pd.DataFrame:
    """One of the gallery's data sets."""
    return pd.read_csv(Path(__file__).parent / "data" / f"{name}.csv")
