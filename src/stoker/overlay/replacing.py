"""Puts one function in another's place, also for code that holds the original already."""

import gc
import os
from collections.abc import Callable
from functools import partial, update_wrapper, wraps
from types import FunctionType
from typing import Any

from stoker.overlay import real

Function = Callable[..., Any]


class _BuiltIn:
    """Like a built-in function, and unlike one of Python's, it is no method when a class has it."""

    def __init__(self, original: Function, handler: Function) -> None:
        update_wrapper(self, original)
        self._call = original, handler

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        original, handler = self._call
        return handler(original, *args, **kwargs)

    def __reduce__(self) -> str:
        return self._call[0].__qualname__


def stand_in_for(original: Function, handler: Function) -> Function:
    """`handler` is called with the original, and then the caller's arguments."""
    if isinstance(original, FunctionType):
        return function_for(original, handler)
    return (
        _subclass(original, handler) if isinstance(original, type) else _BuiltIn(original, handler)
    )


def function_for(original: Function, handler: Function) -> Function:
    return wraps(original)(lambda *args, **kwargs: handler(original, *args, **kwargs))


def _subclass(original: Any, handler: Function) -> type:
    class Same(type(original)):  # type: ignore[misc]
        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            if cls is stand_in:
                return handler(original, *args, **kwargs)
            return super().__call__(*args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return type.__instancecheck__(original if cls is stand_in else cls, value)

        def __subclasscheck__(cls, kind: type) -> bool:
            return type.__subclasscheck__(original if cls is stand_in else cls, kind)

    def init_derived(self: Any, /, *args: Any, **kwargs: Any) -> None:
        handler(partial(original.__init__, self), *args, **kwargs)

    names = {"__module__": original.__module__, "__init__": init_derived}
    stand_in = Same(original.__name__, (original,), names)
    return stand_in


def replace(handlers: dict[Function, Function]) -> None:
    """In every namespace and table: tarfile and NumPy keep `open` under names of their own."""
    was_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()  # The search leaves frozen objects out.
    holders = gc.get_referrers(*handlers)
    if was_frozen:
        gc.freeze()
    stand_ins = {id(original): stand_in_for(original, each) for original, each in handlers.items()}
    for holder in holders:
        if type(holder) is dict and holder is not vars(real) and "__wrapped__" not in holder:
            holder.update({k: stand_ins[id(v)] for k, v in holder.items() if id(v) in stand_ins})
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        able.update([stand_ins[id(function)] for function in able if id(function) in stand_ins])


def translating(position: int, keyword: str, translate: Callable[..., Any]) -> Function:
    """A handler that passes one argument, if it is a path, through `translate(path, dir_fd)`."""

    def handler(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if is_path(path := argument(args, kwargs, position, keyword)):
            path = translate(path, kwargs.get("dir_fd"))
            args, kwargs = with_argument(args, kwargs, position, keyword, path)
        return original(*args, **kwargs)

    return handler


def is_path(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike) and bool(os.fspath(value))


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, keyword: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(keyword)


def with_argument(
    args: tuple[Any, ...], kwargs: dict[str, Any], position: int, keyword: str, value: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if position < len(args):
        return (*args[:position], value, *args[position + 1 :]), kwargs
    return args, kwargs | {keyword: value}
