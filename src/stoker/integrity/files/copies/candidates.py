"""Proposes pairs that may be copies, without comparing each image with every other.

Each sketch is indexed under a few cropped and shifted views, and looked up whole and mirrored.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from stoker.integrity.files.copies import indexes
from stoker.integrity.files.copies.descriptors import DIMENSIONS, VIEWS, Describer
from stoker.processes.isolate import isolated
from stoker.progress import progress

#: Views returned by one look-up. Several are often of one image, and of the query itself.
HITS = 24
#: An image's best few proposals are always checked, and further ones only if they score well.
ALWAYS, AT_MOST = 2, 8
MIN_SCORE, GOOD_SCORE = 0.45, 0.8
#: Images that are added, and looked up, at a time. A look-up reads most of the index.
CHUNK, SEARCH_CHUNK = 1_024, 8_192

PAIR = np.dtype([("source", "i4"), ("copy", "i4"), ("mirrored", "?"), ("window", "f4", (2, 2))])


def propose(sketches: np.ndarray) -> np.ndarray:
    """Pairs, as `PAIR` records."""
    describe = Describer(sketches)
    if len(sketches) <= indexes.EXHAUSTIVE_LIMIT:
        return _proposed(sketches, describe, indexes.ExhaustiveIndex(AT_MOST + 1))

    def work() -> np.ndarray:
        # BLAS's own threads would mostly spin between so many small products.
        with threadpool_limits(1, "blas"):
            return _proposed(sketches, describe, indexes.trained(describe, sketches, MIN_SCORE))

    return isolated(work)


def _proposed(
    sketches: np.ndarray, describe: Describer, index: indexes.NeighbourIndex
) -> np.ndarray:
    total = len(sketches)
    step = min(SEARCH_CHUNK, -(-total // index.threads))

    def add(start: int) -> None:
        index.add(describe(sketches[start : start + CHUNK], len(VIEWS)), start * len(VIEWS))

    def search(start: int) -> np.ndarray:
        chunk = sketches[start : start + step]
        queries = np.stack([describe(chunk, 1), describe(chunk[..., ::-1], 1)], axis=1)
        scores, hits = index.search(queries.reshape(-1, DIMENSIONS), HITS)
        return _best(start, scores.reshape(len(chunk), -1), hits.reshape(len(chunk), -1))

    additions, searches, found = range(0, total, CHUNK), range(0, total, step), []
    with (
        progress("Indexing", len(additions) + len(searches)) as advance,
        ThreadPoolExecutor(index.threads) as threads,
    ):
        each = threads.map if index.threads > 1 else map
        for _ in each(add, additions):
            advance(1)
        for pairs in each(search, searches):
            found.append(pairs)
            advance(1)
    return np.concatenate(found)


def _best(start: int, scores: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Each query's best few other images, each under its best view."""
    order = np.argsort(-scores, axis=1, kind="stable")
    scores, hits = (np.take_along_axis(part, order, 1) for part in (scores, hits))
    sources, views = np.divmod(hits, len(VIEWS))
    copies = start + np.arange(len(hits))[:, None]
    repeated = np.tril(sources[:, :, None] == sources[:, None, :], -1).any(2)
    usable = (hits >= 0) & (sources != copies) & ~repeated & (scores > MIN_SCORE)
    rank = usable.cumsum(1)
    rows, columns = np.nonzero(usable & (rank <= np.where(scores > GOOD_SCORE, AT_MOST, ALWAYS)))
    pairs = np.empty(len(rows), PAIR)
    pairs["source"], pairs["copy"] = sources[rows, columns], start + rows
    pairs["mirrored"] = order[rows, columns] >= hits.shape[1] // 2
    pairs["window"] = VIEWS[views[rows, columns]]
    return pairs
