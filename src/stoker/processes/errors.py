"""Exceptions from child processes: sending one with its type, and summarising one in a line."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stoker.redaction import redact

Dumps = Callable[[Any], bytes]
_UNPICKLABLE = object()


def portable(
    error: BaseException,
    where: str | None = "a child process",
    *,
    dumps: Dumps = pickle.dumps,
    same_main: bool = True,
) -> Any:
    """Something that `dumps` accepts, and that unpickles as this error.

    The traceback becomes a note that starts "In {where}:", unless `where` is None. Attributes that
    can't be pickled are dropped. A class that can't be sent gives way to its nearest base that can,
    and so does a class of `__main__` if the parent may have another script (`same_main=False`).
    """
    trace = "".join(traceback.format_exception(error)).rstrip()
    if where is not None:
        error.add_note(f"In {where}:\n{trace}")
    text = _text(error)
    fields = {k: v for k, v in vars(error).items() if _copy(v, dumps) is not _UNPICKLABLE}
    for kind in type(error).__mro__:
        if kind.__module__ == "__main__" and not same_main:
            continue
        for candidate in (
            error,
            _Rebuilt(kind, error.args, fields),
            _Rebuilt(kind, (text,), fields),
        ):
            copy = _copy(candidate, dumps)
            has_note = where is None or hasattr(copy, "__notes__")
            if type(copy) is kind and has_note and _text(copy) in (text, repr(text)):
                return candidate
    return RuntimeError(trace)


def one_line(error: BaseException) -> str:
    """An exception in brief. torch puts a worker's own message last."""
    lines = [line for line in redact(str(error)).splitlines() if line.strip()] or [""]
    if lines[0].startswith("Caught "):
        return lines[-1][:200]
    return f"{type(error).__name__}: {lines[0]}"[:200].rstrip(":. ")


class _Rebuilt:
    """Unpickles as an exception without calling its `__init__`, whose arguments may be its own."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, self.parts


def _rebuild(kind: type[BaseException], args: tuple[Any, ...], fields: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(fields)
    return error


def _copy(value: Any, dumps: Dumps) -> Any:
    with suppress(Exception):  # Pickling runs the user's code.
        return pickle.loads(dumps(value))
    return _UNPICKLABLE


def _text(error: object) -> str | None:
    with suppress(Exception):  # Its __str__ may need an attribute that was dropped.
        return str(error)
    return None
