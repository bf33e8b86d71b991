"""Proposes pairs that may be copies, without comparing each image with every other.

Each sketch is indexed under a few cropped and shifted views, and looked up whole and mirrored.
A view is described by its lowest spatial frequencies, whitened over this very collection, so that
what the images have in common counts for little.
"""

import sys
from itertools import product
from typing import Any

import numpy as np

from stoker import machine
from stoker.integrity.files.copies.align import grid, sampler
from stoker.processes.isolate import isolated
from stoker.progress import progress

#: Starts and extents along one side. Any crop of up to 15% a side is within 4.5% of one of them.
_CROPS = [(0.03, 0.94), (0.03, 0.85), (0.12, 0.85), (0.12, 0.76)]
_SHIFTS = [(-0.04, 1.0), (0.04, 1.0)]
VIEWS = np.array(
    [((0, 1), (0, 1)), *product(_CROPS, repeat=2), *product(_SHIFTS, repeat=2)], np.float32
)
DIMENSIONS = 48
FREQUENCIES = 8
#: Up to this many images, comparing all costs less than training an index.
EXHAUSTIVE_LIMIT = 2_000
PROBES = 8
#: Views returned by one look-up. Several are often of one image, and of the query itself.
HITS = 24
#: An image's best few proposals are always checked, and further ones only if they score well.
ALWAYS, AT_MOST = 2, 8
MIN_SCORE, GOOD_SCORE = 0.45, 0.8
CHUNK = 1_024

PAIR = np.dtype([("source", "i4"), ("copy", "i4"), ("mirrored", "?"), ("window", "f4", (2, 2))])


def propose(sketches: np.ndarray) -> np.ndarray:
    """Pairs, as `PAIR` records."""
    describe = _Describer(sketches)
    if len(sketches) <= EXHAUSTIVE_LIMIT:
        return _proposed(sketches, describe, _Exhaustive())
    return isolated(lambda: _proposed(sketches, describe, _trained_index(describe, sketches)))


def _proposed(sketches: np.ndarray, describe: "_Describer", index: Any) -> np.ndarray:
    starts, found = range(0, len(sketches), CHUNK), []
    with progress("Indexing", 2 * len(starts)) as advance:
        for start in starts:
            index.add(describe(sketches[start : start + CHUNK], len(VIEWS)))
            advance(1)
        for start in starts:
            chunk = sketches[start : start + CHUNK]
            queries = np.stack([describe(chunk, 1), describe(chunk[..., ::-1], 1)], axis=1)
            distances, hits = index.search(queries.reshape(-1, DIMENSIONS), HITS)
            scores = 1 - distances.reshape(len(chunk), -1) / 2
            found.append(_best(start, scores, hits.reshape(len(chunk), -1)))
            advance(1)
    return np.concatenate(found)


class _Exhaustive:
    """Answers as a faiss index does, but with one view of each image, which is far less to sort."""

    def __init__(self) -> None:
        self._views = np.empty((0, len(VIEWS), DIMENSIONS), np.float32)

    def add(self, vectors: np.ndarray) -> None:
        self._views = np.concatenate([self._views, vectors.reshape(-1, *self._views.shape[1:])])

    def search(self, queries: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        most = min(most, AT_MOST + 1, len(self._views))
        by_view = np.ascontiguousarray(self._views.transpose(1, 2, 0))
        scores = []
        for some in np.array_split(
            queries, 1 + len(queries) // 64
        ):  # These stay in the CPU's cache.
            nearest = np.argpartition((some @ by_view).max(axis=0), -most)[:, -most:]
            scores.append((nearest, (self._views[nearest] @ some[:, None, :, None])[..., 0]))
        images, views = map(np.concatenate, zip(*scores, strict=True))
        return 2 - 2 * views.max(axis=2), images * len(VIEWS) + views.argmax(axis=2)


class _Describer:
    """Turns sketches into unit vectors, one for each of their first `n_views` views."""

    def __init__(self, sketches: np.ndarray) -> None:
        cells = 24
        places = (np.arange(cells) + 0.5) / cells
        # Tapered, because a wrong guess at the crop moves the edges most.
        waves = (
            np.cos(np.pi * np.arange(FREQUENCIES)[:, None] * places) * np.sin(np.pi * places) ** 0.5
        )
        positions = VIEWS[..., :1] + VIEWS[..., 1:] * grid(cells)
        axes = waves @ sampler(positions, 0.018, sketches.shape[-1])
        axes = axes.astype(np.float32)
        filters = axes[:, 0, :, None, :, None] * axes[:, 1, None, :, None, :]
        filters = filters.reshape(len(VIEWS), FREQUENCIES**2, -1)
        # No filter answers to brightness alone.
        filters -= (
            filters.sum(2, keepdims=True) * filters[:, :1] / filters[:, :1].sum(2, keepdims=True)
        )
        frequency = np.hypot(*np.mgrid[:FREQUENCIES, :FREQUENCIES]).ravel()
        lowest = np.argsort(frequency, kind="stable")[1 : DIMENSIONS + 1]
        self.filters = filters[:, lowest] * frequency[lowest, None].astype(np.float32)
        seen = self(_spread(sketches, 5_000), 1)
        # The identity stands in for the images that a small collection lacks.
        prior = max(200, len(seen) / 20) / DIMENSIONS * np.eye(DIMENSIONS)
        variances, directions = np.linalg.eigh(seen.T @ seen + prior)
        self.filters = (directions / np.sqrt(variances)).T.astype(np.float32) @ self.filters

    def __call__(self, sketches: np.ndarray, n_views: int) -> np.ndarray:
        pixels = sketches.reshape(len(sketches), -1).astype(np.float32)
        vectors = pixels @ self.filters[:n_views].reshape(-1, pixels.shape[1]).T
        vectors = vectors.reshape(-1, DIMENSIONS)
        return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + 1e-12)[:, None]


def _trained_index(describe: _Describer, sketches: np.ndarray) -> Any:
    # This runs in a forked child, where threads that faiss had already started would be missing.
    threads = 1 if "faiss" in sys.modules else machine.own_cores()
    import faiss

    faiss.omp_set_num_threads(threads)
    lists = int(2 * len(sketches) ** 0.5)
    index = faiss.index_factory(DIMENSIONS, f"IVF{lists},PQ{DIMENSIONS}x4fs")
    index.nprobe, index.cp.niter, index.pq.cp.niter = PROBES, 6, 6
    index.cp.min_points_per_centroid, index.pq.cp.max_points_per_centroid = 1, 64
    index.train(describe(_spread(sketches, 20 * lists), 1))
    return index


def _spread(sketches: np.ndarray, count: int) -> np.ndarray:
    return sketches[:: max(1, len(sketches) // count)]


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
