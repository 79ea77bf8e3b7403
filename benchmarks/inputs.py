"""The inputs that several families of cases use, by the words that name them."""

from benchmarks.case import Sized
from benchmarks.problems import Eruptions, Gallery, Hierarchy, Mixed, Regression

SLEEPSTUDY = Gallery("hierarchical", "sleepstudy")


def regressions(kind: str, sized: Sized, rows: int = 10_000) -> dict[str, Regression]:
    return {
        f"{kind} 1000x10 small": Regression(kind, 1000, 10),
        f"{kind} {rows}x20 large": Regression(kind, max(sized(rows), 1000), 20),
    }


def mixtures(sized: Sized) -> dict[str, Gallery]:
    return {
        "mixture faithful small": Gallery("mixture", "faithful"),
        "mixture 5000 large": Eruptions(rows=sized(5000)),
    }


def mixed_models(sized: Sized) -> dict[str, Mixed]:
    return {
        "mixed sleepstudy intercepts small": Mixed("Reaction ~ Days + (1|Subject)", SLEEPSTUDY),
        "mixed sleepstudy slopes small": Mixed("Reaction ~ Days + (Days|Subject)", SLEEPSTUDY),
        "mixed 500-groups large": Mixed("y ~ x + (1|g)", Hierarchy(sized(500))),
    }
