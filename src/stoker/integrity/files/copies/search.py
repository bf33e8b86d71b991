"""From sketches to groups of copies: propose pairs, align them, and keep the close ones."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from stoker.integrity.files.copies.align import align
from stoker.integrity.files.copies.candidates import propose
from stoker.processes import pool
from stoker.progress import progress

#: The three stages of comparison: grid cells a side, alignment steps, and the score to pass.
COARSE, MEDIUM, FINE = (12, 2, 0.6), (24, 3, 0.8), (56, 3, 0.7)
CLOSE_SIDE = 96
#: With less contrast than this, in levels, an image is plain, and is not compared.
PLAIN_SPREAD = 2.0
#: Images that resemble each other are look-alikes if they are more than this, or if they match more
#: loosely than this. Among them, a copy must be this many times nearer than any other.
MAX_GROUP, LOOSE, MARGIN = 12, 0.87, 6.0
#: Where over this share of the images are look-alikes, stray ones match up to this well.
LOOK_ALIKE_SHARE, LOOSE_AMONG_LOOK_ALIKES = 0.4, 0.95
CHUNK = 512

#: Gives some images in grey, `CLOSE_SIDE` pixels a side.
Enlarge = Callable[[list[int]], dict[int, np.ndarray]]


def similar_pairs(
    sketches: np.ndarray, sides: np.ndarray, enlarge: Enlarge
) -> list[tuple[int, int, float]]:
    """Numbers of two sketches, and their similarity. `sides` are the images' shorter sides."""
    spreads = np.concatenate(
        [
            part.std((1, 2), np.float32)
            for part in np.array_split(sketches, 1 + len(sketches) // 4096)
        ]
    )
    varied = np.flatnonzero(spreads > PLAIN_SPREAD)
    if len(varied) < 2:
        return []
    pairs = propose(sketches[varied] if len(varied) < len(sketches) else sketches)
    pairs["source"], pairs["copy"] = varied[pairs["source"]], varied[pairs["copy"]]
    pairs, scores = _compared(sketches, pairs, (COARSE, MEDIUM))
    pairs, scores = _best_of_each(pairs, scores)
    large = np.minimum(sides[pairs["source"]], sides[pairs["copy"]]) >= CLOSE_SIDE
    passes = scores >= MEDIUM[2]
    passes &= large | _stands_out(pairs, scores, len(varied))
    if (again := np.flatnonzero(large & passes)).size:
        images = enlarge(sorted({*pairs["source"][again].tolist(), *pairs["copy"][again].tolist()}))
        _, close = _compared(images, pairs[again], (FINE,))
        passes[again] = (close >= FINE[2]) & _stands_out(pairs[again], close, len(varied))
    found = zip(pairs["source"][passes], pairs["copy"][passes], scores[passes], strict=True)
    return [(int(a), int(b), min(round(float(score), 3), 0.999)) for a, b, score in found]


def _compared(
    images: object, pairs: np.ndarray, stages: Sequence[tuple[int, int, float]]
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs with better windows, and their scores in the last stage.

    A pair that failed an earlier stage scores 0.
    """
    pairs, scores = pairs.copy(), np.zeros(len(pairs), np.float32)
    starts = range(0, len(pairs), CHUNK)
    if len(starts) == 1:  # Less work than starting a process.
        pairs["window"], scores = _compare((images, pairs, stages), 0)
        return pairs, scores
    with progress("Comparing", len(starts)) as advance:
        for start, done in pool.run(_compare, starts, shared=(images, pairs, stages)):
            if not isinstance(done, pool.LostTask):
                pairs["window"][start : start + CHUNK], scores[start : start + CHUNK] = done
            advance(1)
    return pairs, scores


def _compare(shared: tuple, start: int) -> tuple[np.ndarray, np.ndarray]:
    images, pairs, stages = shared
    pairs = pairs[start : start + CHUNK]
    sources, copies = (
        np.stack([images[n] for n in pairs[side].tolist()]) for side in ("source", "copy")
    )
    copies[pairs["mirrored"]] = copies[pairs["mirrored"], :, ::-1]
    windows, left = pairs["window"].copy(), np.arange(len(pairs))
    for cells, steps, bar in stages:
        scores = np.zeros(len(pairs), np.float32)
        if len(left):
            aligned = align(sources[left], copies[left], windows[left], cells, steps)
            windows[left], scores[left] = aligned.windows, aligned.similarity()
            left = left[scores[left] >= bar]
    return windows, scores


def _best_of_each(pairs: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A pair may have been proposed from both ends."""
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)]
    ends = np.sort(np.stack([pairs["source"], pairs["copy"]], 1)[order].astype(np.int64), axis=1)
    order = order[np.unique(ends[:, 0] << 32 | ends[:, 1], return_index=True)[1]]
    return pairs[order], scores[order]


def _stands_out(pairs: np.ndarray, scores: np.ndarray, n_images: int) -> np.ndarray:
    """Scans, forms and digits all look alike. Among them, only a far better match counts.

    Copies of one picture form a small connected component, and look-alikes a large one.
    """
    alike = scores >= FINE[2]
    roots = components(pairs["source"][alike].tolist(), pairs["copy"][alike].tolist())
    component = np.array([roots.get(source, -1) for source in pairs["source"].tolist()], np.int64)
    stands_out = np.ones(len(pairs), bool)
    names, sizes = np.unique(list(roots.values()), return_counts=True)
    order = np.argsort(component, kind="stable")
    starts, stops = (component[order].searchsorted(names, side) for side in ("left", "right"))
    insides = [order[start:stop] for start, stop in zip(starts, stops, strict=True)]
    usual = np.array([statistics.median(scores[own[alike[own]]].tolist()) for own in insides])
    are_look_alikes = (sizes > MAX_GROUP) | ((sizes > 3) & (usual < LOOSE))
    if sizes[are_look_alikes].sum() > LOOK_ALIKE_SHARE * n_images:
        are_look_alikes |= usual < LOOSE_AMONG_LOOK_ALIKES
    for number in np.flatnonzero(are_look_alikes).tolist():
        inside = insides[number]
        rivals = np.maximum(_rival_scores(pairs[inside], scores[inside]), usual[number])
        stands_out[inside] = (1 - scores[inside]) * MARGIN < 1 - rivals
    return stands_out


def _rival_scores(pairs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each pair, the best score that either of its images has with a third."""
    ends = list(zip(pairs["source"].tolist(), pairs["copy"].tolist(), strict=True))
    best: dict[int, list[int]] = defaultdict(list)
    for number in np.argsort(-scores).tolist():
        for image in ends[number]:
            best[image] += [number] * (len(best[image]) < 2)
    rivals = (
        [n for image in both for n in best[image] if n != own] for own, both in enumerate(ends)
    )
    return np.array([scores[numbers].max(initial=0) for numbers in rivals])


def components(firsts: Sequence[int], seconds: Sequence[int]) -> dict[int, int]:
    """For each number in a pair, the root of its connected component."""
    parents: dict[int, int] = {}

    def root(number: int) -> int:
        while (parent := parents.setdefault(number, number)) != number:
            parents[number] = number = parents[parent]
        return number

    for first, second in zip(firsts, seconds, strict=True):
        parents[root(first)] = root(second)
    return {number: root(number) for number in list(parents)}
