"""What an adapter can say about its library."""

import re
from collections.abc import Mapping, Sequence
from types import FrameType, MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:  # The diagnosis reads adapters too, and needs neither torch nor Numba.
    from stoker.columns.guards import Guards
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch
    from stoker.transforms.builder import Translator

#: What a library's code is to the profiler.
Role = Literal["read", "decode", "transform"]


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


class Fusing(NamedTuple):
    """Stand-ins that run transforms in stoker's kernels."""

    patches: Sequence["Patch"] = ()
    #: For `explain()`: one sentence each.
    notes: Sequence[str] = ()


class Tables(Protocol):
    """How the evaluator of `__getitem__` follows a library's tables. Each raises NotKnown."""

    def owns(self, value: Any) -> bool: ...

    def attribute(self, owner: Any, name: str, guards: "Guards") -> Any: ...

    def subscript(self, owner: Any, key: Any, guards: "Guards") -> Any: ...

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any: ...

    def as_array(self, value: Any) -> Any: ...


class Consumer:
    """A training loop, which a checkpoint must follow. This one uses each batch that it takes."""

    #: Whether the program can put the global generators back when it resumes. If not, stoker does.
    restores_generators = True

    @property
    def reach(self) -> int:
        """The most batches that may have been taken and not yet used."""
        return 0

    def unused(self, taken: int, ended: bool) -> int:
        """How many of the batches that were taken the training has not reached."""
        return 0

    def is_done(self) -> bool:
        """Whether the training has finished this epoch, though batches may be left."""
        return False

    def next_epoch(self) -> int | None:
        """What the framework will give the sampler's `set_epoch`, but only after `iter()`."""
        return None

    def epoch(self) -> int | None:
        """Its own count of epochs, if it keeps one that its checkpoints leave out."""
        return None

    def resume_at(self, epoch: int | None) -> None:
        """Take that count back."""

    def unloaded_state(self, loader: Any) -> dict[str, Any] | None:
        """The loader's state in the checkpoint that it resumes from, if it has not loaded it."""
        return None


class Adapter:
    """Subclass it and set what applies. Its module must not import the library at its top."""

    #: The library's import name. The registry sets it.
    library: str
    #: The calls that the loader serves from its cache.
    pure_calls: Sequence[PureCall] = ()
    #: For each role, a pattern that matches the start of those files' paths inside the library's
    #: folder. "" matches all.
    roles: Mapping[Role, str] = MappingProxyType({})
    #: Its decoding functions that have no Python frame, and so are known only by the calling line.
    native_decoders: Sequence[str] = ()
    #: By qualified name, its functions that start decoding a file, in files that have no role.
    openers: Sequence[str] = ()
    #: The same for those that are a part of decoding only if no transform calls them.
    converters: Sequence[str] = ()
    #: Its methods that decode their `self`, an image whose size the profiler then notes.
    pixel_loaders: Sequence[str] = ()
    #: By a finding's kind, what helps where this library is the cause.
    advice: Mapping[str, str] = MappingProxyType({})
    #: Whether its objects hold random generators of their own.
    holds_generators = False
    #: By module, the functions whose work stoker does itself, apart by spaces; "" for all of them.
    #: If a program replaces one, this library's fast paths are off.
    bypassed: Mapping[str, str] = MappingProxyType({})
    #: Libraries whose replaced functions turn this one's fast paths off too.
    relies_on: Sequence[str] = ()

    @property
    def caches(self) -> bool:
        """Whether the loader caches what this library decodes."""
        return bool(self.pure_calls) or type(self).caching is not Adapter.caching

    @property
    def fuses(self) -> bool:
        """Whether the loader runs this library's transforms in its own kernels."""
        return type(self).translator is not Adapter.translator

    def role_of(self, path: str) -> Role | None:
        """For a file of the library's, given as `PIL/Image.py`."""
        inside = path.partition("/")[2]
        return next((role for role, start in self.roles.items() if re.match(start, inside)), None)

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        """Stand-ins that use the cache in a way that `pure_calls` can't describe."""
        return ()

    def fusing(self, survey: "Survey") -> Fusing:
        """May raise NotKnown."""
        return Fusing()

    def translator(self, transform: Any) -> "Translator | None":
        """For one of the library's transforms, a function from its input's `Form` to operations.

        None if the transform is not known. The function raises NotKnown, with the reason, for
        parameters or an input that the operations don't reproduce.
        """
        return None

    def limit_threads(self) -> None:
        """In a worker, turn the library's own pool of threads off, unless the user has sized it."""

    def tables(self) -> Tables | None:
        return None

    def end_resumed_epoch(self, stream: Any) -> None:
        """Make one of the library's streams start its next epoch from the beginning."""

    def consumer(self, frame: FrameType) -> Consumer | None:
        """The loop that a frame of the library's runs, if it is calling `iter(loader)`."""
        return None
