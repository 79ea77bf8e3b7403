"""The cases, one family of features to a module.

Slow libraries are imported inside functions, so that each side's process loads only its own.
"""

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


def all_cases(sized: Sized) -> list[Case]:
    """Those that share processes come one after another."""
    cases = [case for module in MODULES for case in module.cases(sized)]
    order = [case.shared or case.name for case in cases]
    return sorted(cases, key=lambda case: order.index(case.shared or case.name))
