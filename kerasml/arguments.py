"""Argument checks. Each returns the value, or raises with the expected and the received one."""

import math
import numbers
from collections.abc import Collection
from typing import Any, TypeVar

T = TypeVar("T")


def invalid(name: str, expected: str, received: object) -> ValueError:
    """The error to raise for a wrong argument: `raise invalid("rate", "a positive number", rate)`."""
    return ValueError(f"Expected `{name}` to be {expected}. Received: {name}={received!r}")


def integer(name: str, value: Any, *, at_least: int = 1) -> int:
    """Check for a whole number, by default a positive one."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < at_least:
        raise invalid(name, f"an integer >= {at_least}", value)
    return int(value)


def number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    """Check for a finite real number within the given bounds."""
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not math.isfinite(value)
        or (above is not None and float(value) <= above)
        or (at_least is not None and float(value) < at_least)
        or (below is not None and float(value) >= below)
        or (at_most is not None and float(value) > at_most)
    ):
        bounds = {">": above, ">=": at_least, "<": below, "<=": at_most}
        limits = " and ".join(f"{sign} {bound}" for sign, bound in bounds.items() if bound is not None)
        raise invalid(name, f"a finite number {limits}".rstrip(), value)
    return float(value)


def one_of(name: str, value: T, choices: Collection[object]) -> T:
    """Check for one of a few choices."""
    if value not in tuple(choices):
        raise invalid(name, f"one of {', '.join(map(repr, choices))}", value)
    return value


def instance(name: str, value: T, *kinds: type) -> T:
    """Check for an instance of one of `kinds`."""
    if not isinstance(value, kinds):
        raise invalid(name, f"an instance of {' or '.join(kind.__name__ for kind in kinds)}", value)
    return value
