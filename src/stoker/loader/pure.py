"""`stoker.pure`: the user's own function is computed once for each input."""

import inspect
import sys
from collections.abc import Callable
from functools import partial, wraps
from types import FunctionType
from typing import Any, TypeVar, cast

import torch

from stoker.cache.keys import BY_CONTENT, BY_SETTINGS
from stoker.cache.values import MISSING
from stoker.errors import StokerError
from stoker.patching.patches import fetch, suspended
from stoker.patching.pure_calls import attempts, fingerprint
from stoker.patching.pure_calls.impurity import Draws, is_alone, shares_memory
from stoker.patching.pure_calls.keeping import key_of
from stoker.patching.pure_calls.opened_files import Opened, are_unchanged
from stoker.patching.pure_calls.user_state import UserCall
from stoker.patching.pure_calls.watching import watching

Function = TypeVar("Function", bound=Callable[..., Any])
#: On a fetch thread, another thread's draws look the same. This many such results are made twice.
REPEATED_CALLS = 8

_LAZY = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_repeats: dict[str, int] = {}
_have_read_unseen: set[str] = set()


def pure(function: Function) -> Function:
    """Marks a function or method whose result follows from its inputs, so the loader caches it.

    Inside a fetch of `stoker.DataLoader`, a call gives a fresh copy of the first result for the
    same code, arguments and state. Anywhere else it is an ordinary call. The state is the globals,
    closure and attributes of `self` that it reads, and the files that it opens.

    Raises:
        StokerError: From the fetch, if the function draws a random number.
    """
    caller = sys._getframe(1).f_globals.get("__name__", "")
    return _marked(function, caller.partition(".")[0])


def _marked(function: Function, package: str) -> Function:
    if isinstance(function, staticmethod | classmethod):
        return cast(Function, type(function)(_marked(function.__func__, package)))
    if type(function) is not FunctionType:
        raise StokerError(
            f"@stoker.pure got a {type(function).__name__}. Put it on a function or a method, "
            "with no parentheses; for a callable object, on its __call__."
        )
    if function.__code__.co_flags & _LAZY:
        raise StokerError(
            f"{function.__qualname__} yields or awaits, so it has no result to cache. "
            "Put @stoker.pure on a function that returns one."
        )

    @wraps(function)
    def cached_call(*args: Any, **kwargs: Any) -> Any:
        return _call(function, package, args, kwargs)

    return cast(Function, cached_call)


def _call(function: Any, package: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    run = partial(function, *args, **kwargs)
    if not fetch.active or attempts.thread.is_inside:
        return run()
    fetch.calls += 1
    name, code = function.__qualname__, function.__code__
    place = f" {code.co_filename}:{code.co_firstlineno}"
    if (attempt := attempts.begin(name, place)) is None:
        return run()
    attempt.version = None  # A later run could not tell all that has changed since.
    call = UserCall(function, args, kwargs, package)
    if (digest := call.fingerprint()) is None:
        attempt.give_up(call.problem)
        return run()
    key = key_of(BY_CONTENT, name, (digest, torch.is_grad_enabled()), None)
    assert key
    if (found := attempt.find([key], partial(_is_current, place))[0]) is not MISSING:
        return found[0]
    result, opened, has_seeded = attempt.run(partial(_watched, run, name, call), lambda: None)
    is_in_doubt = opened.has_read_unseen and not call.names_a_file
    given = [*args, *kwargs.values()]
    is_given = type(result).__hash__ is None and any(result is each for each in given)
    if UserCall(function, args, kwargs, package).fingerprint() != digest:
        attempt.give_up("it edits its arguments or its state")
    elif is_given or shares_memory(result, given):
        attempt.give_up("it returns its input")
    elif has_seeded:
        attempt.give_up("it changes the state of a generator")
    elif not all(opened.files.values()):
        attempt.give_up("a file was written a moment ago")
    elif is_in_doubt and _reads_unseen_again(place):
        attempt.give_up("stoker can't tell which file it reads; pass the path as an argument")
    elif result is not None and not opened.has_failed_read:  # Such failures may pass.
        attempt.store(key, (result, opened.files, is_in_doubt))
    return result


def _is_current(place: str, stored: tuple[Any, Any, bool]) -> bool:
    _, files, is_in_doubt = stored
    cache: Any = fetch.resources.cache
    return are_unchanged(files) and not (is_in_doubt and cache.find(_unseen_key(place)))


def _reads_unseen_again(place: str) -> bool:
    """A first call also reads modules and tables. A second puts the first's result in doubt too."""
    if place not in _have_read_unseen:
        _have_read_unseen.add(place)
        return False
    cache: Any = fetch.resources.cache
    if not cache.find(key := _unseen_key(place)):
        cache.put_bytes(key, b"1")
    return True


def _unseen_key(place: str) -> bytes:
    return BY_SETTINGS + b"reads unseen files: " + place.encode()


def _watched(run: Callable[[], Any], name: str, call: UserCall) -> tuple[Any, Opened, bool]:
    """Its result, its files, and whether it set a generator. What it decodes is not cached too."""
    with suspended():
        draws = Draws(call.generators)
        with watching(call.aliases) as opened:
            result = run()
        changed = draws.generator()
        omits_seed = opened.has_unseeded_generator or call.omits_seed
        generator = changed or (omits_seed and "a generator with no seed")
        if generator and _draws_again(run, result, name, call.generators):
            raise StokerError(
                f"{name} is marked @stoker.pure, but it drew a random number from {generator}. "
                "Caching would freeze that draw. Draw outside the function, and apply the random "
                "step to its result."
            )
    return result, opened, bool(changed) and is_alone()


def _draws_again(run: Callable[[], Any], result: Any, name: str, generators: list[Any]) -> bool:
    """The first draw may have been another thread's."""
    _repeats[name] = _repeats.get(name, 0) + 1
    if not is_alone() and _repeats[name] > REPEATED_CALLS:
        return False
    draws = Draws(generators)
    differs = fingerprint(run()) != fingerprint(result)
    return differs or (is_alone() and draws.generator() is not None)
