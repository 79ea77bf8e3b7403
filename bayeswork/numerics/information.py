"""The penalties that information criteria add to the deviance."""

from typing import Any

import numpy as np

PENALISED = ("aic", "aicc", "bic")


def penalty(criterion: str, k: int, n: Any) -> Any:
    """For k parameters and n observations. AICc's is NaN unless n > k + 1."""
    if criterion == "bic":
        return k * np.log(n)
    if criterion == "aic":
        return 2.0 * k
    return 2 * k + 2 * k * (k + 1) / np.where(n > k + 1, n - k - 1, np.nan)
