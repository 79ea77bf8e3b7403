"""How bayeswork says that something is wrong: errors that stop, and findings that do not."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class BayesworkError(Exception):
    """Base of every error that is about the user's model, data or conditionals.

    `variables` names those at fault. A bad option raises `ValueError` instead.
    """

    def __init__(self, message: str, variables: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.variables = tuple(variables)


class ModelError(BayesworkError):
    """This model or its data cannot be used in the way that was asked."""


class EstimationError(BayesworkError):
    """No valid estimate exists, as with separation, collinearity or a perfect fit."""


class ConditionalError(BayesworkError):
    """A Gibbs conditional is missing, malformed, or not the model's full conditional."""


class FileError(BayesworkError):
    """A saved analysis or a study's checkpoint cannot be written, or cannot be read."""


class UndefinedIntervalWarning(UserWarning):
    """An interval that was asked for is NaN. The fit's findings gain the same message."""


@dataclass(frozen=True)
class Finding:
    """Something to know before trusting a result."""

    #: Stable, and meant for programs, such as "high_r_hat".
    code: str
    #: The model's variables that it concerns, if any.
    variables: tuple[str, ...]
    #: The numbers, and what to try next.
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def listed(names: Iterable[object], most: int = 8) -> str:
    """Join names for a sentence, cutting a long list short."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def nearest(name: str, choices: Iterable[object]) -> str:
    """A sentence, after a space, that offers the closest choice; or nothing if none is close."""
    spellings = {str(choice).lower(): str(choice) for choice in choices}
    matches = get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean {spellings[matches[0]]!r}?" if matches else ""
