"""Keeping libraries' log lines off the user's terminal."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def native_logs_off() -> Iterator[None]:
    """Discard what is written to the standard error descriptor, unless TF_CPP_MIN_LOG_LEVEL is 0."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    sys.stderr.flush()
    terminal = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as void:
            os.dup2(void.fileno(), 2)
        yield
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)


@contextlib.contextmanager
def all_logs_off() -> Iterator[None]:
    """Also discard Python's warnings and log records, for calls that are noisy even when they succeed."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with native_logs_off(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
