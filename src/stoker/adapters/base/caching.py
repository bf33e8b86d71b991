"""Which of a library's calls the loader may serve from its cache."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:  # The diagnosis reads adapters too, and needs neither torch nor Numba.
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class PureCall(NamedTuple):
    """A function or a method whose result follows from its arguments, and that edits none of them.

    A method's object is an argument too, with its whole state. A call is cached only while that
    pays, and only if all its arguments have a `patching.pure_calls.fingerprint`.
    """

    #: Where the library exports it: "cv2.imread", "torchaudio.transforms.Resample.forward".
    path: str
    #: "path": its first argument names a file, which it decodes. "data": it computes on arrays,
    #: tensors, images or text. "settings": it builds a table from a few numbers, and the library
    #: may call it for each sample.
    takes: Literal["path", "data", "settings"] = "path"
    #: Whether the first argument may also be the content: bytes, an array, a tensor or a BytesIO.
    takes_bytes: bool = False
    #: For a function with no signature: whether no argument in `unless` is given by position.
    positional: bool = False
    #: A call that sets one of these arguments is not cached. It writes to an argument, draws
    #: random numbers, returns a reader or runs a plug-in.
    unless: tuple[str, ...] = ()
    #: Arguments that ask for a piece of the file, which may never be asked for again.
    pieces: tuple[str, ...] = ()
    #: Whether it gives samples and their rate. They are stored in 16 bits where that is exact.
    gives_sound: bool = False
    #: Is given the call's arguments, and says whether that call is pure.
    when: Callable[..., bool] | None = None
    #: Gives the library's global options that bear on the result. They are in the key.
    options: Callable[[], Any] | None = None
    #: For `fingerprint`: gives the state of the library's own objects, or NotImplemented.
    describe: Callable[[Any], Any] | None = None
    #: A package that its module imports, and whose import draws from a global generator. Until
    #: that has been imported, stoker leaves it to the program to import the module.
    drawing_import: str = ""


def computations(home: str, names: str, **options: Any) -> tuple[PureCall, ...]:
    """Calls that take data, by their names in one module, apart by spaces."""
    return tuple(PureCall(f"{home}.{name}", "data", **options) for name in names.split())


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
