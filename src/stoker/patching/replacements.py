"""Quicker code in a library function's place, which must give exactly that function's array."""

import sys
from collections.abc import Callable, Iterable
from copy import deepcopy
from inspect import unwrap
from typing import Any

import numpy as np

from stoker import spot_checks
from stoker.fallback import Event, Fallback, NotKnown, Replaced
from stoker.inspection.code import package_of
from stoker.patching.patches import Patch, fetch, suspended

#: Positional arguments and keywords.
Call = tuple[tuple[Any, ...], dict[str, Any]]
Work = Callable[[], Any]


def _as_written(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


class Replacement:
    """A stand-in for the function at `path`.

    Args:
        function: Takes the library's arguments, and gives the work that makes the result. It gives
            None for a call that is not its job, and raises Fallback for one that it can't do.
        examples: Calls that are compared before it is first used, as results vary with the
            library's version and the processor.
        otherwise: The stand-in for the remaining calls.
        name: What users know it as, for `explain()`.
    """

    def __init__(
        self,
        path: str,
        function: Callable[..., Work | None],
        examples: Callable[[], Iterable[Call]],
        otherwise: Callable[..., Any] = _as_written,
        name: str = "",
    ) -> None:
        self.path, self.name, self._function = path, name or path, function
        self._examples, self._otherwise = examples, otherwise
        self._counted = Replaced(self.name)
        self.original: Any = None
        #: Why it is not used. None until the examples have been tried.
        self._obstacle: str | None = None

    def obstacle(self, patches: Iterable[Patch]) -> str:
        """Why it can't be used, given what `by_name` has found. "" if it can."""
        if not (own := next((each for each in patches if each.replacement is self), None)):
            home, _, name = self.path.rpartition(".")
            is_there = hasattr(sys.modules.get(home), name)
            return "the program has replaced it" if is_there else "this version lacks it"
        if self._obstacle is None:
            self.original = unwrap(own.genuine, stop=lambda each: package_of(each) != "stoker")
            self._obstacle = self._tried()
        return self._obstacle

    def __call__(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        tally = fetch.resources.tally
        try:
            if (work := self._work(args, kwargs)) is not None:
                is_due = spot_checks.is_due(self.path)
                result = self._checked(work, args, kwargs) if is_due else work()
                tally[Event.FUSED_CALL] += 1
                tally[self._counted] += 1
                return result
        except Fallback as reason:
            tally.fell_back(reason)
        return self._otherwise(original, *args, **kwargs)

    def _work(self, args: Any, kwargs: Any) -> Work | None:
        try:
            return self._function(*args, **kwargs)
        except TypeError:  # Other arguments than it takes, which the library may take or refuse.
            return None

    def _checked(self, work: Work, args: Any, kwargs: Any) -> Any:
        with suspended():
            if self._agrees(args, kwargs):
                return work()
        what, library = f"stoker's code for {self.name}", self.path.partition(".")[0]
        tally = fetch.resources.tally
        raise spot_checks.turn_off(self.path, what, library, "the values differ", tally)

    def _tried(self) -> str:
        try:
            with suspended():
                is_right = all(self._agrees(*example) for example in self._examples())
        except (NotKnown, OSError) as reason:  # The system may refuse to run new code.
            return str(reason)
        except (AttributeError, TypeError):
            return "this version takes other arguments"
        return "" if is_right else "this version gives other values than stoker's code"

    def _agrees(self, args: Any, kwargs: Any) -> bool:
        """On copies, as a call may write to an argument."""
        ours, theirs = _copied(args, kwargs), _copied(args, kwargs)
        work = self._work(*ours)
        return work is None or is_same(work(), self.original(*theirs[0], **theirs[1]))


def _copied(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """Only the arrays, and one copy of an array that is given twice."""
    arrays = {id(each): each for each in (*args, *kwargs.values()) if type(each) is np.ndarray}
    copies = deepcopy(arrays)
    return (
        tuple(copies.get(id(each), each) for each in args),
        {name: copies.get(id(each), each) for name, each in kwargs.items()},
    )


def is_same(got: Any, wanted: Any) -> bool:
    if type(got) is not np.ndarray or type(wanted) is not np.ndarray:
        return type(got) is type(wanted) and got == wanted
    return (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())
