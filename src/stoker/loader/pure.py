"""`stoker.pure`: the user's own function is computed once for each input."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from types import FunctionType
from typing import Any, TypeVar, cast

from stoker.cache.keys import BY_CONTENT
from stoker.cache.values import MISSING
from stoker.errors import StokerError
from stoker.patching.patches import fetch, suspended
from stoker.patching.pure_calls import attempts, fingerprint
from stoker.patching.pure_calls.impurity import Draws, edit_mark, is_alone, shares_memory
from stoker.patching.pure_calls.keeping import key_of
from stoker.patching.pure_calls.user_state import UserCall

Function = TypeVar("Function", bound=Callable[..., Any])
#: On a fetch thread, another thread's draws look the same. This many such results are made twice.
REPEATED_CALLS = 8

_LAZY = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_repeats: dict[str, int] = {}


def pure(function: Function) -> Function:
    """Marks a function or method whose result follows from its inputs, so the loader caches it.

    Inside a fetch of `stoker.DataLoader`, a call gives a fresh copy of the first result for the
    same code, arguments and state. Anywhere else it is an ordinary call. The state is the globals,
    closure and attributes of `self` that it reads, and the files that its arguments name.

    Raises:
        StokerError: From the fetch, if the function draws a random number.
    """
    if isinstance(function, staticmethod | classmethod):
        return cast(Function, type(function)(pure(function.__func__)))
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
        return _call(function, args, kwargs)

    return cast(Function, cached_call)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    run = partial(function, *args, **kwargs)
    if not fetch.active or attempts.thread.is_inside:
        return run()
    fetch.called = True
    name, code = function.__qualname__, function.__code__
    if (attempt := attempts.begin(name, f" {code.co_filename}:{code.co_firstlineno}")) is None:
        return run()
    attempt.version = None  # A later run could not tell whether the files that it opens changed.
    call = UserCall(function, args, kwargs)
    if (digest := call.fingerprint()) is None:
        attempt.give_up(call.problem)
        return run()
    key = key_of(BY_CONTENT, name, digest, None)
    assert key
    if (found := attempt.find([key])[0]) is not MISSING:
        return found
    given = [*args, *kwargs.values()]
    watched = partial(_watched, run, name, call.generators)
    before = [edit_mark(each, None) for each in given]
    result = attempt.run(watched, lambda: None)
    if before != [edit_mark(each, None) for each in given]:
        attempt.give_up("it edits its arguments")
    elif shares_memory(result, given):
        attempt.give_up("it returns its input")
    else:
        attempt.store(key, result)
    return result


def _watched(run: Callable[[], Any], name: str, generators: list[Any]) -> Any:
    """What it decodes on the way is not cached as well."""
    with suspended():
        draws = Draws(generators)
        result = run()
        if (generator := draws.generator()) and _draws_again(run, result, name, generators):
            raise StokerError(
                f"{name} is marked @stoker.pure, but it drew a random number from {generator}. "
                "Caching would freeze that draw. Draw outside the function, and apply the random "
                "step to its result."
            )
    return result


def _draws_again(run: Callable[[], Any], result: Any, name: str, generators: list[Any]) -> bool:
    """The first draw may have been another thread's."""
    _repeats[name] = _repeats.get(name, 0) + 1
    if not is_alone() and _repeats[name] > REPEATED_CALLS:
        return False
    draws = Draws(generators)
    differs = fingerprint(run()) != fingerprint(result)
    return differs or (is_alone() and draws.generator() is not None)
