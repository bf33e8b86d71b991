"""The error that users can mend, and the check for optional packages."""

from importlib import import_module
from types import ModuleType


class StokerError(ValueError):
    """A bad argument or file. The command line shows its one line and exits with status 2."""


class MissingExtraError(StokerError, ImportError):
    """An optional package is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with one of stoker's extras."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name or module}, which comes with stoker's {extra!r} extra. "
            f'In stoker\'s folder, run: pip install ".[{extra}]"'
        ) from error
