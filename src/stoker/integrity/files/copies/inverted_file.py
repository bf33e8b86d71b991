"""An inverted-file index: vectors are grouped by k-means, and a query searches the nearest groups.

All queries that probe a cluster are scored against it in one matrix product.
"""

from collections.abc import Iterator

import numpy as np

from stoker import machine

#: Scores that are computed at a time, so that they are still in the CPU's cache when they are read.
BLOCK_SCORES = 2**17
#: A block is scored for at least this many queries, however large the cluster.
BLOCK_QUERIES = 128
#: Each holds the hits of its own queries, about 100 MB.
MAX_THREADS = 8

Triple = tuple[np.ndarray, np.ndarray, np.ndarray]


class InvertedFileIndex:
    def __init__(
        self, examples: np.ndarray, clusters: int, rounds: int, probes: int, min_score: float
    ) -> None:
        self._centroids = _k_means(examples, clusters, rounds)
        clusters = len(self._centroids)
        self._probes, self._min_score = min(probes, clusters), min_score
        self.threads = min(machine.own_cores(), MAX_THREADS)
        #: For each cluster, its vectors and their numbers, in the pieces in which they were added.
        self._pieces: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in range(clusters)]

    def add(self, vectors: np.ndarray, first: int) -> None:
        for cluster, rows in _groups(_nearest(vectors, self._centroids)):
            self._pieces[cluster].append((vectors[rows], rows + first))

    def search(self, queries: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's nearest cluster sets a bar, which few scores in its other clusters pass."""
        probed = self._probed(queries)
        bars = np.full(len(queries), self._min_score, np.float32)
        found = []
        for clusters, sets_bars in ((probed[:, -1:], True), (probed[:, :-1], False)):
            for rows, numbers, scores in self._scored(queries, clusters):
                if sets_bars and len(scores) >= 2 * most:
                    bars[rows] = np.maximum(bars[rows], _below_best(scores, most))
                members, columns = _above(scores, bars[rows], most)
                found.append((rows[columns], scores[members, columns], numbers[members]))
        return _best_by_query(found, len(queries), most)

    def _probed(self, queries: np.ndarray) -> np.ndarray:
        """The nearest clusters to each query, with the very nearest last."""
        probed = []
        for block in _closeness(queries, self._centroids):
            near = np.argpartition(block, -self._probes)[:, -self._probes :]
            probed.append(np.take_along_axis(near, np.take_along_axis(block, near, 1).argsort(), 1))
        return np.concatenate(probed)

    def _scored(self, queries: np.ndarray, clusters: np.ndarray) -> Iterator[Triple]:
        """In blocks: some queries' rows, a cluster's numbers, and scores with a column a query."""
        for cluster, probes in _groups(clusters.ravel()):
            if self._pieces[cluster]:
                vectors, numbers = self._members(cluster)
                step = max(BLOCK_QUERIES, BLOCK_SCORES // len(vectors))
                for start in range(0, len(probes), step):
                    rows = probes[start : start + step] // clusters.shape[1]
                    yield rows, numbers, vectors @ queries[rows].T

    def _members(self, cluster: int) -> tuple[np.ndarray, np.ndarray]:
        pieces = self._pieces[cluster]
        if len(pieces) > 1:
            in_order = sorted(pieces, key=lambda piece: piece[1][0])  # Whichever thread was first.
            vectors, numbers = map(np.concatenate, zip(*in_order, strict=True))
            pieces[:] = [(vectors, numbers)]
        return pieces[0]


def _below_best(scores: np.ndarray, most: int) -> np.ndarray:
    """For each column, a bar that at least `most` scores pass, and few more.

    It comes from the maxima of groups of rows, which are far quicker to find than a full selection.
    """
    groups = 2 * most
    whole = scores[: len(scores) // groups * groups]
    maxima = whole.reshape(-1, groups, scores.shape[1]).max(axis=0)
    return np.nextafter(np.sort(maxima, axis=0)[-most], np.float32(-1))


def _above(scores: np.ndarray, bars: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the scores that pass their column's bar."""
    passes, width = scores > bars, scores.shape[1]
    places = np.flatnonzero(passes)
    if len(places) > 4 * most * width:  # Among near-identical images, all would pass.
        best = np.argpartition(scores, -most, axis=0)[-most:]
        places = (best * width + np.arange(width)).ravel()
        places = places[passes.ravel()[places]]
    return np.divmod(places, width)


def _best_by_query(found: list[Triple], n_queries: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """From hits as (queries, scores, numbers), each query's best scores and their numbers."""
    best = np.zeros((n_queries, most), np.float32)
    hits = np.full((n_queries, most), -1, np.int64)
    if found:
        queries, scores, numbers = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(4.0 * queries - scores)  # By query, and then best first.
        counts = np.bincount(queries, minlength=n_queries)
        filled = np.arange(most) < counts[:, None]
        kept = order[((counts.cumsum() - counts)[:, None] + np.arange(most))[filled]]
        best[filled], hits[filled] = scores[kept], numbers[kept]
    return best, hits


def _k_means(points: np.ndarray, count: int, rounds: int) -> np.ndarray:
    chosen = np.random.default_rng(0).choice(len(points), count, replace=False)
    centroids = np.unique(points[chosen], axis=0)  # Of equal ones, a query might probe the empty.
    for _ in range(rounds):
        for cluster, rows in _groups(_nearest(points, centroids)):
            centroids[cluster] = points[rows].mean(axis=0)
    return centroids


def _nearest(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    return np.concatenate([block.argmax(axis=1) for block in _closeness(points, centroids)])


def _closeness(points: np.ndarray, centroids: np.ndarray) -> Iterator[np.ndarray]:
    """For one block of points after another: scores that are highest for the nearest centroid."""
    # The term of the squared distance that is not a product comes in as one more dimension.
    offsets = -0.5 * np.square(centroids).sum(axis=1)
    weights = np.vstack([centroids.T, offsets])
    extended = np.hstack([points, np.ones((len(points), 1), np.float32)])
    step = max(1, BLOCK_SCORES // len(centroids))
    for start in range(0, len(points), step):
        yield extended[start : start + step] @ weights


def _groups(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each label that occurs, with the positions where it does."""
    order = np.argsort(labels.astype(np.uint16), kind="stable")  # A radix sort, at 16 bits.
    start = 0
    for label, stop in enumerate(np.bincount(labels).cumsum().tolist()):
        if stop > start:
            yield label, order[start:stop]
        start = stop
