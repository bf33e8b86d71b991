"""What an adapter can say about its library. Each module here has one kind of statement."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType, MappingProxyType
from typing import Any

from stoker import splits
from stoker.adapters.base.batching import Batches, Collator, Source, Tables
from stoker.adapters.base.caching import Caches, PureCall
from stoker.adapters.base.fusing import Fuses, Fusing
from stoker.adapters.base.profiling import Profiled, Role
from stoker.adapters.base.resuming import Consumer, Resumes

__all__ = ["Adapter", "Collator", "Consumer", "Fusing", "PureCall", "Role", "Source", "Tables"]


class Adapter(Caches, Fuses, Batches, Profiled, Resumes):
    """Subclass it and set what applies. Its module must not import the library at its top."""

    #: The library's import name. The registry sets it.
    library: str
    #: Whether its objects hold random generators of their own.
    holds_generators = False
    #: By module, the functions whose work stoker does itself, apart by spaces; "" for all of them.
    #: If a program replaces one, this library's fast paths are off.
    bypassed: Mapping[str, str] = MappingProxyType({})
    #: Libraries whose replaced functions turn this one's fast paths off too.
    relies_on: Sequence[str] = ()
    #: Patterns for the paths of a batch's fields that hold an `id()`, which no two runs share.
    addresses: Sequence[str] = ()
    #: By module, the functions that seed a stream from `time` and `os`, apart by spaces.
    clock_seeded: Mapping[str, str] = MappingProxyType({})

    def limit_threads(self) -> None:
        """In a worker, turn the library's own pool of threads off, unless the user has sized it."""

    def later_loaders(
        self, stack: Sequence[FrameType]
    ) -> Iterable[tuple[splits.Role, Callable[[], Any]]]:
        """If the library's loop is on `stack`, how to build each loader that it has yet to."""
        return ()
