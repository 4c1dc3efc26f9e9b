"""The failures that callers are expected to handle."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """A model, dataset or setting cannot be used. The message gives the cause and the remedy."""


class VerificationError(RuntimeError):
    """The exported file does not compute what the Keras model computes."""


def summarize(error: BaseException, limit: int = 300) -> str:
    """Shorten a library's error, which can run to pages, to one line for use inside our own message."""
    while error.__cause__ or (error.__context__ and not error.__suppress_context__):
        error = error.__cause__ or error.__context__ or error
    text = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if value not in (choices := list(choices)):
        raise InputError(f"Expected {name} to be one of {', '.join(choices)}; received {value!r}.")


def check_number(name: str, value: Any, low: float, high: float = math.inf, *, whole: bool = False) -> None:
    """Require `low <= value < high`."""
    if not isinstance(value, Integral if whole else Real) or not low <= value < high:  # type: ignore[operator]
        expected = f"a {'whole' if whole else 'finite'} number" + f" of at least {low}" * (low > -math.inf)
        expected += f" and below {high}" * (high < math.inf)
        raise InputError(f"Expected {name} to be {expected}; received {value!r}.")
