"""Which of a library's datasets and collators can work on whole batches.

A `Source` gives a batch's samples as columns, and a `Collator` of the same layout makes the batch
of them. With both, no sample is ever built. With one, the other half runs as written.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from stoker.columns.guards import Guards
    from stoker.patching.patches import Patch
    from stoker.reading import Allocate, Rows

#: The layout of samples that are dicts: `stoker.columns.features.Features`.
FEATURES = "features"


class Source(NamedTuple):
    """A dataset that can be read many rows at a time."""

    #: Names the form of the columns.
    layout: str
    #: Gives the rows' columns, or raises Fallback. It is safe on any thread.
    read: Callable[["Rows"], Any]
    #: Gives the rows' samples by the library's own code, for spot checks.
    fetch: Callable[[list[int]], Any]
    #: What is read, for `explain()`: "the Arrow table".
    name: str
    #: Differs between datasets that each need a spot check of their own.
    outline: str = ""
    #: Turns columns into what the dataset's `__getitems__` gives, if it has one.
    samples: Callable[[Any], Any] | None = None


class Collator(NamedTuple):
    """A `collate_fn` that stoker can do the work of. Its functions may raise Fallback."""

    layout: str
    of_columns: Callable[[Any], Any]
    #: For samples that other code has made. It gives None where the library is as quick.
    of_samples: Callable[[Any], Any]
    name: str
    outline: str = ""
    #: Whether it ends by calling the library's own code, which may draw. It then runs only where
    #: the `collate_fn` itself would.
    calls_library: bool = False


class Tables(Protocol):
    """How the evaluator of `__getitem__` follows a library's tables. Each raises NotKnown."""

    def owns(self, value: Any) -> bool: ...

    def attribute(self, owner: Any, name: str, guards: "Guards") -> Any: ...

    def subscript(self, owner: Any, key: Any, guards: "Guards") -> Any: ...

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any: ...

    def as_array(self, value: Any) -> Any: ...


class Batches:
    """`source` and `collator` give None for an object that is not the library's.

    They raise NotKnown for one that they don't cover. They look at it through `guards`, and pass
    each array or list that a read will use through `guards.kept`.
    """

    def tables(self) -> Tables | None:
        return None

    def source(self, dataset: Any, guards: "Guards") -> Source | None:
        return None

    def collator(self, collate_fn: Any, guards: "Guards", allocate: "Allocate") -> Collator | None:
        return None

    def collating(self) -> Sequence["Patch"]:
        """Stand-ins for the library's functions that a `collate_fn` of the user's may call."""
        return ()
