"""The batch-read protocol: how a dataset offers to make whole batches itself."""

from typing import Any, Protocol

from stoker.inspection.datasets import attributes
from stoker.reading import Reader
from stoker.resources import Resources

_FETCHING = ("__getitem__", "__getitems__")


class ReadsBatches(Protocol):
    def batch_reader(self, resources: Resources) -> Reader:
        """A reader that gives `default_collate([self[row] for row in rows])`, or raise NotKnown.

        It is asked for at each `iter()`, in the process that fetches, so it should be cheap. A
        reader may have the attributes `draws`, `light`, `notes` and `is_current`, as a `Plan` has.
        """


def reads_batches(dataset: Any) -> bool:
    """Whether the dataset has a `batch_reader` that was written for its own `__getitem__`.

    A subclass that changes how samples are fetched inherits a reader of the wrong samples.
    """
    if any(name in attributes(dataset) for name in (*_FETCHING, "batch_reader")):
        return False
    for kind in type(dataset).__mro__:
        if "batch_reader" in vars(kind):
            return _takes_resources(vars(kind)["batch_reader"])
        if any(name in vars(kind) for name in _FETCHING):
            return False
    return False


def _takes_resources(method: Any) -> bool:
    """The parameter's name tells the protocol from a user's method that shares its name."""
    code = getattr(method, "__code__", None)
    return code is not None and code.co_varnames[1 : code.co_argcount] == ("resources",)
