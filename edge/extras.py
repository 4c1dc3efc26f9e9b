"""Optional dependencies."""

import importlib
from types import ModuleType

from edge.errors import InputError


def require(module: str, *, extra: str) -> ModuleType:
    """Import an optional module, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.replace("_", "-")
        raise InputError(
            f"This needs {package}, which is not installed. Run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a clone of kerasml.'
        ) from error
