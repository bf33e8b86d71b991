"""Finds texts in different splits that share most of their pairs of words, by MinHash."""

import zlib
from collections.abc import Iterator
from itertools import chain

import numpy as np

#: Of a longer text, the pairs with the lowest hashes stand for all.
MAX_PAIRS = 128
#: A text with fewer pairs of its own is too short to tell a copy from a like thought.
MIN_PAIRS = 8
#: Pairs in more than this share of the texts, and in this many, are a template's.
COMMON_SHARE, COMMON_TEXTS, SAMPLED_TEXTS = 0.05, 8, 20_000
#: Texts with a Jaccard similarity of 0.65 meet in one of these bands 99 times in 100.
BANDS, HASHES_A_BAND = 14, 3
#: Ten words of which one is changed score 0.69.
SIMILAR = 0.65
#: Where this many times more pairs fall just short of that, texts are alike by nature, and only a
#: closer match counts.
NEAR_MISS, NEAR_MISSES, SIMILAR_AMONG_LOOK_ALIKES = 0.45, 3, 0.85
#: More texts that meet in one band are look-alikes.
MAX_BUCKET = 50
CHUNK = 50_000
_ODD = (
    np.random.default_rng(0).integers(2**31, size=(BANDS, HASHES_A_BAND), dtype=np.uint32) * 2 + 1
)
_MIX, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Sketches:
    """For each text, the hashes of its pairs of neighbouring words."""

    def __init__(self) -> None:
        self._hashes: list[np.ndarray] = []
        self._sizes: list[np.ndarray] = []

    def add(self, texts: list[list[bytes]]) -> None:
        # An empty word at each end makes a pair of the first word and of the last.
        words = chain.from_iterable(chain.from_iterable(((b"",), text) for text in texts))
        codes = np.fromiter(map(zlib.crc32, chain(words, (b"",))), np.uint64)
        pairs = (codes[:-1] * _MIX ^ codes[1:]) * _MIX >> _HALF
        owners = np.repeat(np.arange(len(texts), dtype=np.uint64), [len(t) + 1 for t in texts])
        keys = _distinct(owners << _HALF | pairs)
        sizes = np.bincount((keys >> _HALF).astype(np.int64), minlength=len(texts))
        ranks = np.arange(len(keys)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        self._hashes.append(keys[ranks < MAX_PAIRS].astype(np.uint32))
        self._sizes.append(np.minimum(sizes, MAX_PAIRS))

    def similar(self, splits: np.ndarray, same: np.ndarray) -> list[tuple[int, int, float]]:
        """Two rows and their similarity. A split below 0 is none, and copies share `same`."""
        hashes, sizes = self._without_common()
        starts = np.cumsum(sizes) - sizes
        rows = np.flatnonzero((sizes >= MIN_PAIRS) & (splits >= 0))
        if not len(rows):
            return []
        bands = (_band(hashes, starts, sizes, odd)[rows] for odd in _ODD)
        pairs = _distinct(np.concatenate([p for b in bands for p in _met(b, rows, splits[rows])]))
        first, second = (pairs >> _HALF).astype(np.int64), pairs.astype(np.uint32).astype(np.int64)
        first, second = (each[same[first] != same[second]] for each in (first, second))
        scores = np.zeros(len(first))
        for part in (slice(at, at + CHUNK) for at in range(0, len(first), CHUNK)):
            scores[part] = _jaccard(hashes, starts, sizes, first[part], second[part])
        passes = scores >= SIMILAR
        if np.count_nonzero(~passes & (scores >= NEAR_MISS)) > NEAR_MISSES * passes.sum():
            passes = scores >= SIMILAR_AMONG_LOOK_ALIKES
        scores = np.minimum(scores.round(2), 0.99)
        return list(zip(*(each[passes].tolist() for each in (first, second, scores)), strict=True))

    def _without_common(self) -> tuple[np.ndarray, np.ndarray]:
        step = 1 + sum(map(len, self._sizes)) // SAMPLED_TEXTS
        sampled = [np.arange(len(sizes)) % step == 0 for sizes in self._sizes]
        parts = list(zip(self._hashes, self._sizes, sampled, strict=True))
        some = np.concatenate([hashes[np.repeat(own, sizes)] for hashes, sizes, own in parts])
        values, texts = np.unique(some, return_counts=True)
        common = values[texts >= max(COMMON_TEXTS, COMMON_SHARE * sum(map(np.sum, sampled)))]
        kept, counts = [], []
        for hashes, sizes, _ in parts:
            is_own = ~np.isin(hashes, common)
            kept.append(hashes[is_own])
            counts.append(np.add.reduceat(is_own, np.cumsum(sizes) - sizes, dtype=np.int64))
        return np.concatenate(kept), np.concatenate(counts)


def _distinct(keys: np.ndarray) -> np.ndarray:
    """In order. `np.unique` goes by a hash table, which is far slower."""
    keys.sort()
    return keys[np.r_[True, keys[1:] != keys[:-1]][: len(keys)]]


def _band(hashes: np.ndarray, starts: np.ndarray, sizes: np.ndarray, odd: np.ndarray) -> np.ndarray:
    keys = np.zeros(len(sizes), np.uint64)
    for at in range(0, len(sizes), CHUNK):  # A chunk stays in the processor's cache.
        rows = at + np.flatnonzero(sizes[at : at + CHUNK])
        if len(rows):
            own = hashes[starts[rows[0]] : starts[rows[-1]] + sizes[rows[-1]]]
            key = np.zeros(len(rows), np.uint64)
            for factor in odd:
                key = (
                    key ^ np.minimum.reduceat(own * factor, starts[rows] - starts[rows[0]])
                ) * _MIX
            keys[rows] = key
    return keys


def _met(keys: np.ndarray, rows: np.ndarray, splits: np.ndarray) -> Iterator[np.ndarray]:
    """Each row with the first and the last that have its key, if they are in another split."""
    # A key's top bits and its place sort as one number, several times faster than `argsort`.
    bits = np.uint64(len(keys).bit_length())
    ordered = np.sort(keys >> bits << bits | np.arange(len(keys), dtype=np.uint64))
    is_same = ordered[1:] >> bits == ordered[:-1] >> bits
    ordered = ordered[np.r_[False, is_same] | np.r_[is_same, False]]
    places = (ordered ^ ordered >> bits << bits).astype(np.int64)
    _, starts, sizes = np.unique(ordered >> bits, return_index=True, return_counts=True)
    places = places[np.lexsort((splits[places], np.repeat(starts, sizes)))]
    for ends in (starts, starts + sizes - 1):
        others = places[np.repeat(ends, sizes)]
        meets = (splits[places] != splits[others]) & np.repeat(sizes <= MAX_BUCKET, sizes)
        both = np.sort([rows[places[meets]], rows[others[meets]]], axis=0).astype(np.uint64)
        yield both[0] << _HALF | both[1]


def _jaccard(
    hashes: np.ndarray, starts: np.ndarray, sizes: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    rows = np.concatenate([first, second])
    lengths = sizes[rows]
    places = np.arange(lengths.sum()) + np.repeat(
        starts[rows] - np.cumsum(lengths) + lengths, lengths
    )
    owners = np.repeat(np.tile(np.arange(len(first), dtype=np.uint64), 2), lengths)
    either = np.bincount((_distinct(owners << _HALF | hashes[places]) >> _HALF).astype(np.int64))
    return (sizes[first] + sizes[second] - either) / either
