"""Writes tables and findings as strict JSON, at full precision."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from bayeswork.errors import Finding


def render(document: Mapping[str, Any]) -> str:
    """A DataFrame becomes a list of rows, NaN null, and infinity "Infinity" or "-Infinity"."""
    return json.dumps(_plain(document), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    match value:
        case pd.DataFrame():
            return _plain(value.reset_index().to_dict("records"))
        case Finding():
            return asdict(value)
        case Mapping():
            return {key: _plain(each) for key, each in value.items()}
        case list():
            return [_plain(each) for each in value]
        case np.generic():
            return _plain(value.item())
        case float() if math.isnan(value):
            return None
        case float() if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
    return value
