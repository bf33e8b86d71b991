"""Keeps a failure of the profiler from ending the training."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar, cast

from stoker.redaction import redact

Function = TypeVar("Function", bound=Callable[..., Any])

#: What failed in this process, by function. Each is printed once, and saved with the record.
failures: dict[str, str] = {}


def never_raises(function: Function) -> Function:
    """Make `function` return None where it would raise. Never for code that calls the user's."""

    @wraps(function)
    def guarded(*args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            name = function.__qualname__
            if name not in failures:
                failures[name] = f"{error!r} in {name}"
                print_line(f"the profile will be incomplete: {failures[name]}")
            return None

    return cast(Function, guarded)


def printable(text: object) -> str:
    """With no credentials, and no control characters by which a name could drive the terminal."""
    shown = redact(str(text))
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in shown)


def print_line(message: str) -> None:
    """One line on standard error, which the script may have closed."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"stoker: {printable(message)}\n")
