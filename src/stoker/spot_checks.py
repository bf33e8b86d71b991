"""When stoker's own code is compared with the library's that it replaces, and what follows."""

from collections import Counter

from stoker.fallback import Fallback, Tally

#: A check costs two samples' work, so after the first it is made once in this many.
SAMPLES_A_CHECK = 20_000

_samples_left: Counter[str] = Counter()
_turned_off: dict[str, str] = {}


class Mismatch(Exception):
    """stoker and the library disagree."""


def is_due(path: str, samples: int = 1) -> bool:
    """Call before a fast path takes this many samples. Raises Fallback if it was turned off."""
    if _turned_off and path in _turned_off:
        raise Fallback(_turned_off[path])
    left = _samples_left[path]
    _samples_left[path] = (left if left > 0 else SAMPLES_A_CHECK) - samples
    return left <= 0


def try_again(path: str) -> None:
    """For a check that was due, and could not be made."""
    _samples_left[path] = 0


def turn_off(path: str, what: str, library: str, difference: str, tally: Tally) -> Fallback:
    """For the rest of this process, with a warning. Raise what it returns."""
    _turned_off[path] = text = f"{what} differed from {library}"
    tally.failed(what[0].upper() + what[1:], Mismatch(difference))
    return Fallback(text)
