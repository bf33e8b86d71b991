"""The stand-ins for the calls that adapters list."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from stoker.cache.keys import BY_CONTENT, BY_SETTINGS, key_of_file
from stoker.inspection.survey import Survey
from stoker.patching.patches import Patch, by_name, on_method, suspended
from stoker.patching.pure_calls.keeping import kept


def patches(calls: Iterable[Any], survey: Survey) -> list[Patch]:
    """For each `PureCall` that the dataset may make."""
    functions, methods = {}, []
    for call in calls:
        home, _, name = call.path.rpartition(".")
        # Some packages import a function when it is first named, so only those in use are named.
        is_named = name in survey.names and call.path.partition(".")[0] in survey.packages
        owner = _resolved(home, imports=is_named and name != "forward")
        if isinstance(owner, type):
            methods += on_method(owner, name, _serving(call)) if name in vars(owner) else []
        elif hasattr(owner, name) if is_named else _may_be_called(call, owner, name, survey):
            functions[call.path] = _serving(call)
    return [*by_name(functions, survey.namespaces), *methods]


def _resolved(path: str, imports: bool) -> Any:
    """A module or a class. None if it has not been imported."""
    if (module := sys.modules.get(path)) is not None or "." not in path:
        return module
    home, _, name = path.rpartition(".")
    owner = _resolved(home, imports)
    return getattr(owner, name, None) if imports else getattr(owner, "__dict__", {}).get(name)


def _may_be_called(call: Any, owner: Any, name: str, survey: Survey) -> bool:
    """Each stand-in costs each fetch some time, and libraries have many functions on data."""
    if (function := getattr(owner, "__dict__", {}).get(name)) is None:
        return False
    if call.takes != "data" or name in survey.names:
        return True
    spaces = map(vars, survey.namespaces)
    return any(own[alias] is function for own in spaces for alias in survey.names & own.keys())


@cache
def _serving(call: Any) -> Any:
    """One object for each, so that the patches of two loaders are equal."""
    return partial(serve, call)


def serve(call: Any, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The stand-in for an adapter's `PureCall`."""
    run = partial(original, *args, **kwargs)
    if _is_excluded(call, original, args, kwargs):
        return run()
    if call.takes != "path":
        source = BY_CONTENT if call.takes == "data" else BY_SETTINGS
        return kept(call.path, (args, kwargs), run, call.describe, source)
    if args and call.takes_bytes and _is_bytes(args[0]):
        return kept(call.path, (args, kwargs), partial(_decoded, run), call.describe)
    if not args or (file := _key_of_path(args[0])) is None:
        return run()
    # Some choose their decoder by it, and two links to one file may differ there.
    suffix = os.path.splitext(args[0])[1]
    return kept(call.path, (suffix, args[1:], kwargs), partial(_decoded, run), call.describe, file)


def _decoded(run: Callable[[], Any]) -> Any:
    with suspended():  # One decoder may call another.
        return run()


def _is_excluded(call: Any, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if call.unless:
        names = _positional_names(original)
        if names is None and len(args) > 1 and not call.positional:
            return True
        given = dict(zip(names or (), args, strict=False)) | kwargs
        if any(_is_set(given.get(name)) for name in call.unless):
            return True
    return call.when is not None and not call.when(*args, **kwargs)


def _is_set(value: Any) -> bool:
    return bool(value) if isinstance(value, int | float | str | None) else True


@cache
def _positional_names(function: Any) -> list[str] | None:
    """None if it doesn't tell them all."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return None
    return [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]


def _key_of_path(source: Any) -> bytes | None:
    try:
        return key_of_file(os.stat(source)) if isinstance(source, str | os.PathLike) else None
    except (OSError, ValueError):
        return None


def _is_bytes(source: Any) -> bool:
    is_array = type(source) in (np.ndarray, torch.Tensor)
    return is_array and source.ndim == 1 and source.dtype in (np.uint8, torch.uint8)
