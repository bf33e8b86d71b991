"""Which of a library's calls the loader may serve from its cache."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # The diagnosis reads adapters too, and needs neither torch nor Numba.
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class PureCall(NamedTuple):
    """A function whose result follows from its first argument's bytes and its other arguments.

    The first argument is a path. The result is an array, a tensor, a table, a tuple or a dict.
    """

    #: Where the library exports it: "cv2.imread".
    path: str
    #: Whether the first argument may also be the file's bytes, as an array or a tensor.
    takes_bytes: bool = False
    #: Whether a call is cached if it gives further arguments by position.
    positional: bool = False
    #: A call that sets one of these keywords is not cached. It writes to an argument, returns a
    #: reader, runs a plug-in, or asks for a piece that may never be asked for again.
    unless: tuple[str, ...] = ()


class Caches:
    #: The calls that the loader serves from its cache.
    pure_calls: Sequence[PureCall] = ()

    @property
    def caches(self) -> bool:
        """Whether the loader caches what this library decodes."""
        return bool(self.pure_calls) or type(self).caching is not Caches.caching

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        """Stand-ins that use the cache in a way that `pure_calls` can't describe."""
        return ()
