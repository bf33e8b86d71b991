"""Finds windows of one series that overlap, by hashing each short run of their steps."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stoker.integrity.pipeline import limits


def overlapping(first: np.ndarray, second: np.ndarray) -> list[tuple[int, int]]:
    """Positions of windows of `second` whose two ends both lie in `first`, and of a partner.

    Across an honest cut in time a window shares only one end, so there are none.
    """
    if first.shape[1:] != second.shape[1:] or first.dtype != second.dtype:
        return []
    a, b = (each.reshape(len(each), each.shape[1], -1) for each in (first, second))
    found = max(_along_time(a, b), _along_time(a.swapaxes(1, 2), b.swapaxes(1, 2)), key=len)
    share = limits.OVERLAPPING_FLOATS if first.dtype.kind == "f" else limits.OVERLAPPING_INTEGERS
    return found if len(found) >= max(3, share * len(second)) else []


def _along_time(first: np.ndarray, second: np.ndarray) -> list[tuple[int, int]]:
    """Both are (window, step, feature)."""
    steps, features = first.shape[1:]
    needed = limits.RUN_FLOATS if first.dtype.kind == "f" else limits.RUN_INTEGERS
    length = min(max(2, -(-needed // features)), steps // 2)
    # Short runs of words or letters recur in any text.
    if length < 2 or (first.dtype.kind != "f" and length * features < needed / 2):
        return []
    runs = _hashes(first, length)
    found = _inside(runs, second, length)
    # Values that are few, or periodic, match as often when time runs backwards.
    return found if len(found) > 4 * len(_inside(runs, second[:, ::-1], length)) else []


def _inside(runs: np.ndarray, windows: np.ndarray, length: int) -> list[tuple[int, int]]:
    heads, tails = (_hashes(e, length)[:, 0] for e in (windows[:, :length], windows[:, -length:]))
    later = runs[:, 1:].ravel()  # A shared prompt, or a copy, starts at the same place.
    order = np.argsort(later)
    at = order[np.searchsorted(later, heads, sorter=order).clip(max=len(later) - 1)]
    is_inside = (later[at] == heads) & np.isin(tails, runs[:, :-1])
    is_inside &= _is_alone(heads) & _is_alone(tails)
    return [(int(at[n]) // (runs.shape[1] - 1), int(n)) for n in np.flatnonzero(is_inside)]


def _is_alone(values: np.ndarray) -> np.ndarray:
    """Padding and silence begin or end many windows."""
    _, numbers, times = np.unique(values, return_inverse=True, return_counts=True)
    return times[numbers] == 1


def _hashes(windows: np.ndarray, length: int) -> np.ndarray:
    """(window, start). The sums wrap around."""
    bits = np.ascontiguousarray(windows).view(f"u{windows.itemsize}").astype(np.uint64)
    bits ^= bits >> np.uint64(29)
    weights = np.random.default_rng(0).integers(
        1 << 63, size=bits.shape[2] + length, dtype=np.uint64
    )
    weights |= np.uint64(1)
    return sliding_window_view(bits @ weights[length:], length, axis=1) @ weights[:length]
