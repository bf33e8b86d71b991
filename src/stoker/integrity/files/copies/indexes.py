"""Nearest-neighbour indexes of descriptors, and the choice among them by the number of images."""

import sys
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from stoker import machine
from stoker.errors import MissingExtraError
from stoker.integrity.files.copies.descriptors import DIMENSIONS, VIEWS, Describer, evenly_spaced
from stoker.integrity.files.copies.inverted_file import InvertedFileIndex

#: Up to this many images, comparing all costs less than training an index.
EXHAUSTIVE_LIMIT = 2_000
#: Past this many, faiss is needed: uncompressed vectors take 4 kB an image, and so 1 GB here.
FAISS_NEEDED = 250_000
#: Clusters that one look-up searches.
PROBES = 8
TRAINING_POINTS_PER_CLUSTER, TRAINING_ROUNDS = 20, 6


class NeighbourIndex(Protocol):
    #: How many threads may use it at once. With one, vectors are added in order.
    threads: int

    def add(self, vectors: np.ndarray, first: int) -> None:
        """Unit vectors, all views of each image. They are numbered from `first`."""

    def search(self, queries: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """For each query, the cosines and numbers of its nearest vectors. -1 fills a short row."""


def require_faiss_for(n_images: int) -> None:
    """Raises if the scan is too large without faiss. Call it before any slow work."""
    if n_images > FAISS_NEEDED and not _has_faiss():
        raise MissingExtraError(
            f"there are {n_images:,} images, and finding copies among more than {FAISS_NEEDED:,} "
            "needs faiss, which comes with stoker's 'large-scans' extra. "
            'In stoker\'s folder, run: pip install ".[large-scans]"'
        )


def trained(describe: Describer, sketches: np.ndarray, min_score: float) -> NeighbourIndex:
    """An empty index, clustered for these images. It may leave out hits below `min_score`."""
    clusters = int(2 * len(sketches) ** 0.5)
    examples = describe(evenly_spaced(sketches, TRAINING_POINTS_PER_CLUSTER * clusters), 1)
    if len(sketches) > FAISS_NEEDED:
        return FaissIndex(examples, clusters)
    return InvertedFileIndex(examples, clusters, TRAINING_ROUNDS, PROBES, min_score)


def _has_faiss() -> bool:
    return find_spec("faiss") is not None


class ExhaustiveIndex:
    """Compares with every vector. It gives one view of each image, which is far less to sort."""

    threads = 1

    def __init__(self, most_images: int) -> None:
        self._most_images = most_images
        self._views = np.empty((0, len(VIEWS), DIMENSIONS), np.float32)

    def add(self, vectors: np.ndarray, first: int) -> None:
        self._views = np.concatenate([self._views, vectors.reshape(-1, *self._views.shape[1:])])

    def search(self, queries: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        most = min(most, self._most_images, len(self._views))
        by_view = np.ascontiguousarray(self._views.transpose(1, 2, 0))
        scores = []
        for some in np.array_split(queries, 1 + len(queries) // 64):  # To fit the CPU's cache.
            nearest = np.argpartition((some @ by_view).max(axis=0), -most)[:, -most:]
            scores.append((nearest, (self._views[nearest] @ some[:, None, :, None])[..., 0]))
        images, views = map(np.concatenate, zip(*scores, strict=True))
        return views.max(axis=2), images * len(VIEWS) + views.argmax(axis=2)


class FaissIndex:
    """An inverted file whose vectors are compressed to 4 bits a dimension."""

    threads = 1  # faiss has its own.

    def __init__(self, examples: np.ndarray, clusters: int) -> None:
        # This runs in a forked child, where threads that faiss had started would be missing.
        threads = 1 if "faiss" in sys.modules else machine.own_cores()
        import faiss

        faiss.omp_set_num_threads(threads)
        self._index = index = faiss.index_factory(DIMENSIONS, f"IVF{clusters},PQ{DIMENSIONS}x4fs")
        index.nprobe, index.cp.niter, index.pq.cp.niter = PROBES, TRAINING_ROUNDS, TRAINING_ROUNDS
        index.cp.min_points_per_centroid, index.pq.cp.max_points_per_centroid = 1, 64
        index.train(examples)

    def add(self, vectors: np.ndarray, first: int) -> None:
        self._index.add(vectors)

    def search(self, queries: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        squared_distances, hits = self._index.search(queries, most)
        return 1 - squared_distances / 2, hits
