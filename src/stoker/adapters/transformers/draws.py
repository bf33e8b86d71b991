"""Tells the few processors that may draw random numbers from the hundreds that don't."""

import inspect
import re
import sys
from functools import cache

_DRAW = re.compile(r"\brandom\.|\.rand(?:n|int|perm)?(?:_like)?\(|\.(?:normal|uniform)_?\(")


@cache
def may_draw(kind: type) -> bool:
    """Whether the source of its model's modules names a generator, or can't be read."""
    homes = {base.__module__ for base in kind.__mro__ if ".models." in base.__module__}
    try:
        return any(_DRAW.search(inspect.getsource(sys.modules[home])) for home in homes)
    except (OSError, TypeError, KeyError):
        return True
