"""Keeping the native libraries' log lines off the user's terminal."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def native_logs_off() -> Iterator[None]:
    """Discard what C++ code writes to standard error. Python's `sys.stderr` still reaches the user.

    Setting TF_CPP_MIN_LOG_LEVEL=0 brings the logs back.
    """
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0":
        yield
        return
    with contextlib.ExitStack() as stack:
        sys.stderr.flush()
        terminal = stack.enter_context(os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace"))
        if sys.stderr is sys.__stderr__:
            stack.enter_context(contextlib.redirect_stderr(terminal))
        stack.callback(os.dup2, terminal.fileno(), 2)
        with Path(os.devnull).open("wb") as void:
            os.dup2(void.fileno(), 2)
        yield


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
