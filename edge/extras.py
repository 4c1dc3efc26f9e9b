"""Optional dependencies."""

import importlib
from types import ModuleType

from edge.errors import InputError


def require(module: str, *, extra: str) -> ModuleType:
    """Import an optional module, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {module.replace('_', '-')}, which is not installed. "
            f'In your clone of kerasml, run: pip install ".[{extra}]"'
        ) from error
