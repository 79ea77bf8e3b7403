"""The cases, one family of features to a module.

Slow libraries are imported inside functions, so that each side's process loads only its own.
"""

from dataclasses import replace
from fnmatch import fnmatch

from benchmarks.case import Case, Sized
from benchmarks.features import (
    analysis,
    assessing,
    commands,
    fitting,
    inference,
    information,
    presenting,
    resampling,
    sampling,
    scaling,
    studies,
)

MODULES = (
    *(fitting, resampling, sampling, assessing, inference, presenting),
    *(analysis, studies, information, commands, scaling),
)


#: These take about a minute each, mostly in the peer. Each has a smaller twin that always runs.
SLOW = (
    *(f"{feature} *large" for feature in ("cli", "bayesbag", "compare loo", "race")),
    *(f"{feature} linear *large" for feature in ("plot", "report", "save load")),
    "lab calibration *large",
)


def _is_slow(case: Case) -> bool:
    return any(fnmatch(case.name, pattern) for pattern in SLOW)


def all_cases(sized: Sized) -> list[Case]:
    """Those that share processes come one after another."""
    cases = [case for module in MODULES for case in module.cases(sized)]
    cases = [replace(case, is_long=True) if _is_slow(case) else case for case in cases]
    order = [case.shared or case.name for case in cases]
    return sorted(cases, key=lambda case: order.index(case.shared or case.name))
