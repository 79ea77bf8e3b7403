"""Each finding on disagreement fires for its own cause. The benchmark counts the rates."""

import runpy
from functools import partial
from pathlib import Path

import pytest

STUDY = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "findings.py"))
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("code", "cause", "make", "methods"), STUDY["PLANTED"])
def test_a_planted_cause_is_found(code, cause, make, methods):
    runs = 3 if "nuts" in methods else 10  # sampling is slow
    assert sum(code in found for found in STUDY["codes"](make, runs, methods)) >= 0.9 * runs, cause


def test_a_right_model_seldom_raises_an_alarm():
    found = STUDY["codes"](partial(STUDY["right"], "normal", 100, 2), 20, None)
    assert sum(bool(each - STUDY["NOTES"]) for each in found) <= 3
    assert sum("methods_agree" in each for each in found) >= 17
