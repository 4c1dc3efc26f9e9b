"""Sizes and times as people write them."""

import math
import re

from edge.errors import InputError

SIZES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmg", 1) for suffix in ("", "b", "ib")
}
TIMES = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def _parse(value: str | float, units: dict, name: str, example: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?)\s*(\D*)", str(value).strip().lower())
    if not match or match[2] not in units or not 0 < float(match[1]) < math.inf:
        raise InputError(f"Expected {name} to be a positive amount such as {example}; received {value!r}.")
    return float(match[1]) * units[match[2]]


def parse_size(value: str | float, name: str) -> int:
    """Return bytes. A KB is 1,024 bytes."""
    return round(_parse(value, SIZES, name, "64KB or 1.5MB"))


def parse_time(value: str | float, name: str) -> float:
    """Return seconds."""
    return _parse(value, TIMES, name, "5ms, 30s or 5m")


def format_size(size: float) -> str:
    if size < 1024:
        return f"{size:,.0f} B"
    return f"{size / 1024:,.1f} KB" if size < 1024**2 else f"{size / 1024**2:,.2f} MB"


def format_time(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:,.1f} s"
