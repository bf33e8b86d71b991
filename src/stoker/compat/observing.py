"""The places in torch's DataLoader that the profiler hooks."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch.utils import data
from torch.utils.data import _utils, dataloader

ITERATOR = dataloader._BaseDataLoaderIter
#: Each a class and the name of a method, or of a property.
NEXT = ITERATOR, "__next__"
SAMPLER = data.DataLoader, "_index_sampler"
#: The methods of an iterator that begin an epoch, and the one that ends its workers.
STARTS, STOP = ("__init__", "_reset"), "_shutdown_workers"


def iterator_classes(base: Any = ITERATOR) -> list[type]:
    """torch's two, and those of libraries."""
    return [each for kind in base.__subclasses__() for each in (kind, *iterator_classes(kind))]


class ProbedFetcher:
    _OWN = "_fetcher", "_probe", "_dataset", "_one_by_one"

    def __init__(self, fetcher: Any, probe: Any) -> None:
        self._fetcher, self._probe = fetcher, probe
        self._dataset = dataset = fetcher.dataset
        if type(dataset) is data.Subset:  # Its `__getitems__` goes through the keys once, in turn.
            dataset = dataset.dataset
        by_key = isinstance(fetcher, _utils.fetch._MapDatasetFetcher) and fetcher.auto_collation
        self._one_by_one = by_key and not getattr(dataset, "__getitems__", None)
        fetcher.collate_fn = partial(probe.collate, fetcher.collate_fn)

    def fetch(self, keys: Any) -> Any:
        keys = self._probe.each(keys) if self._one_by_one else keys
        return self._probe.fetch(self._dataset, self._fetcher.fetch, keys)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fetcher, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """torchdata puts a stream's saved position into the fetcher."""
        object.__setattr__(self if name in self._OWN else self._fetcher, name, value)


def probe_in_process(iterator: Any, probe: Any) -> None:
    if (fetcher := vars(iterator).get("_dataset_fetcher")) is not None:
        if isinstance(fetcher, ProbedFetcher):
            fetcher._probe = probe
        else:
            iterator._dataset_fetcher = ProbedFetcher(fetcher, probe)


class ProbingInit:
    """A `worker_init_fn` that hooks the worker's fetcher, under any start method."""

    def __init__(self, init: Callable[[int], None] | None, probe: Any) -> None:
        self._init, self._probe = init, probe

    def __call__(self, worker_id: int) -> None:
        if self._init is not None:
            self._init(worker_id)
        self._probe.attach()
        create, dataset = dataloader._DatasetKind.create_fetcher, data.get_worker_info().dataset  # type: ignore[union-attr]

        def create_probed(kind: Any, source: Any, *args: Any) -> Any:
            fetcher = create(kind, source, *args)
            return ProbedFetcher(fetcher, self._probe) if source is dataset else fetcher

        dataloader._DatasetKind.create_fetcher = staticmethod(create_probed)  # type: ignore[method-assign]


def processes_of(iterator: Any) -> list[Any]:
    return list(vars(iterator).get("_workers", ()))


def is_shut_down(iterator: Any) -> bool:
    return bool(getattr(iterator, "_shutdown", True))


def has_later_batches_ready(iterator: Any) -> bool:
    return any(len(task) == 2 for task in getattr(iterator, "_task_info", {}).values())
