"""One fetch that can be made again, from a dataset or from a stream."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from stoker.inspection.generators import GLOBAL_GENERATORS, reseed
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.generators import user_generators
from stoker.integrity.pipeline.samples import differences, frozen
from stoker.integrity.pipeline.split import Split


def generators_of(split: Split) -> list[Any]:
    return [*GLOBAL_GENERATORS, *user_generators(split.dataset, split.loader.collate_fn).values()]


def fetch_of(split: Split, key: Any, generators: Iterable[Any]) -> Callable[[], Any]:
    """To be called once. A stream is started from a seed of the key's, so that its order stays."""
    if not split.is_stream:
        return partial(split.dataset.__getitem__, key)
    for generator in generators:
        reseed(generator, key)
    samples = iter(split.dataset)
    for _ in range(1 + key % limits.STREAM_PLACES):  # The first step also shuffles.
        next(samples, None)
    return partial(next, samples, None)


def restarts(split: Split, generators: list[Any]) -> bool:
    """Whether a stream starts again quickly, and with the same samples."""
    end = time.monotonic() + limits.RESTART_SHARE * split.seconds
    first = frozen(fetch_of(split, 0, generators)())
    if time.monotonic() > end:
        return False
    return not differences(first, frozen(fetch_of(split, 0, generators)()))
