"""How a dataset of stoker's own offers to make whole batches itself."""

from typing import Any

from stoker.inspection.datasets import attributes
from stoker.reading import Reader
from stoker.resources import Resources

_FETCHING = ("__getitem__", "__getitems__")


class ReadsBatches:
    """A base class. A method that only has the same name is not taken for this one."""

    def batch_reader(self, resources: Resources) -> Reader:
        """A reader that gives `default_collate([self[row] for row in rows])`, or raise NotKnown.

        It is asked for at each `iter()`, in the process that fetches, so it should be cheap. A
        reader may have the attributes `draws`, `light`, `notes` and `is_current`, as a `Plan` has.
        """
        raise NotImplementedError


def reads_batches(dataset: Any) -> bool:
    """Whether the dataset has a `batch_reader` that was written for its own `__getitem__`.

    A subclass that changes how samples are fetched inherits a reader of the wrong samples.
    """
    if not issubclass(type(dataset), ReadsBatches) or attributes(dataset).keys() & {*_FETCHING}:
        return False
    defining = (vars(kind) for kind in type(dataset).__mro__)
    return "batch_reader" in next(
        own for own in defining if own.keys() & {*_FETCHING, "batch_reader"}
    )
