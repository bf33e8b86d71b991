"""The stand-ins for the calls that adapters list."""

import inspect
import io
import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from types import FunctionType
from typing import Any

import numpy as np
import torch

from stoker.cache.file_systems import WHILE_MOUNTED
from stoker.cache.keys import BY_CONTENT, BY_SETTINGS, key_of_file
from stoker.inspection.code import is_user_file, package_of
from stoker.inspection.survey import Survey
from stoker.patching.patches import Patch, by_name, on_method, suspended
from stoker.patching.pure_calls import sounds
from stoker.patching.pure_calls.keeping import kept


def patches(calls: Iterable[Any], survey: Survey) -> list[Patch]:
    """For each `PureCall` that the dataset may make."""
    functions, others, imported = {}, list[Patch](), _imported_by_name(survey)
    for call in calls:
        home, _, name = call.path.rpartition(".")
        # Some packages import a function when it is first named, so only those in use are named.
        is_named = (home.partition(".")[0], name) in imported or _is_spelt(home, name, survey)
        if is_named and call.drawing_import and call.drawing_import not in sys.modules:
            others.append(Patch(_Unimported(home), name, _serving(call)))
            continue
        owner = _resolved(home, imports=is_named)
        if isinstance(owner, type):
            others += on_method(owner, name, _serving(call)) if name in vars(owner) else []
        elif hasattr(owner, name) if is_named else _may_be_called(call, owner, name, survey):
            functions[call.path] = _serving(call)
    return [*by_name(functions, survey.namespaces), *others]


class _Unimported(str):
    """A module's name, as the owner of patches that take effect once it has been imported."""

    __slots__ = ()

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        return getattr(sys.modules.get(self), "__dict__", {})

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            vars(self)[name] = value


def _is_spelt(home: str, name: str, survey: Survey) -> bool:
    """`text.split()` must not import `librosa.effects`."""
    library, *modules = home.split(".")
    is_reached = home in sys.modules or survey.names.issuperset(modules)
    return name in survey.names and library in survey.packages and is_reached


def _imported_by_name(survey: Survey) -> set[tuple[str, str]]:
    """The package and the name of each function that the user's code knows by some name."""
    spaces = [vars(each) for each in survey.namespaces if is_user_file(_file_of(each))]
    named = (own[alias] for own in spaces for alias in survey.names & own.keys())
    return {(package_of(each), each.__name__) for each in named if type(each) is FunctionType}


def _file_of(module: Any) -> str:
    return vars(module).get("__file__") or ""


def _resolved(path: str, imports: bool) -> Any:
    """A module or a class. None if it has not been imported."""
    if (module := sys.modules.get(path)) is not None or "." not in path:
        return module
    home, _, name = path.rpartition(".")
    owner = _resolved(home, imports)
    return getattr(owner, name, None) if imports else getattr(owner, "__dict__", {}).get(name)


def _may_be_called(call: Any, owner: Any, name: str, survey: Survey) -> bool:
    """Each stand-in costs each fetch some time, and libraries have many functions on data."""
    is_loaded = name in getattr(owner, "__dict__", ())
    return is_loaded and (call.takes != "data" or name in survey.names)


@cache
def _serving(call: Any) -> Any:
    """One object for each, so that the patches of two loaders are equal."""
    return partial(serve, call)


def serve(call: Any, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The stand-in for an adapter's `PureCall`."""
    run = partial(original, *args, **kwargs)
    if _is_excluded(call, original, args, kwargs):
        return run()
    if call.options:  # From here on, the arguments only make the key.
        kwargs = {**kwargs, "the library's options": call.options()}
    if call.takes != "path":
        source = BY_CONTENT if call.takes == "data" else BY_SETTINGS
        return kept(call.path, (args, kwargs), run, call.describe, source)
    if not args:
        return run()
    if call.takes_bytes and type(args[0]) is io.BytesIO:
        return _from_stream(call, run, args, kwargs)
    if call.takes_bytes and _is_bytes(args[0]):
        return kept(call.path, (args, kwargs), partial(_decoded, run), call.describe)
    if (file := _key_of_path(args[0])) is None:
        return run()
    # Some choose their decoder by the suffix, and two links to one file may differ there.
    inputs = os.path.splitext(args[0])[1], args[1:], kwargs
    forms: Any = {"pack": sounds.pack, "unpack": sounds.unpack} if call.gives_sound else {}
    if not _sets_any(call.pieces, call, original, args, kwargs):
        return kept(call.path, inputs, partial(_decoded, run), call.describe, file, **forms)
    if file.startswith(WHILE_MOUNTED):  # Only a key that starts with it is safe on disk.
        return run()
    return kept(call.path, (file, inputs), partial(_decoded, run), call.describe, **forms)


def _from_stream(
    call: Any, run: Callable[[], Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The stream is left where the decoder would leave it."""
    stream = args[0]
    if stream.closed:
        return run()
    inputs = stream.getvalue(), stream.tell(), args[1:], kwargs
    result, end = kept(call.path, inputs, lambda: (_decoded(run), stream.tell()), call.describe)
    stream.seek(end)
    return result


def _decoded(run: Callable[[], Any]) -> Any:
    with suspended():  # One decoder may call another.
        return run()


def _is_excluded(call: Any, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if _sets_any(call.unless, call, original, args, kwargs):
        return True
    return call.when is not None and not call.when(*args, **kwargs)


def _sets_any(
    names: tuple[str, ...], call: Any, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """True too if that can't be told."""
    if not names:
        return False
    positional = _positional_names(original)
    if positional is None and len(args) > 1 and not call.positional:
        return True
    given = dict(zip(positional or (), args, strict=False)) | kwargs
    return any(_is_set(given.get(name)) for name in names)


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
    is_flat = is_array and source.ndim == 1 and source.dtype in (np.uint8, torch.uint8)
    return is_flat or (type(source) is bytes and b"\0" in source)  # Other bytes may be a path.
