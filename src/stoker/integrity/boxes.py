"""Checks many boxes at once, whether they come from files or from a loader."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

#: A box may pass the edge by this many pixels, or this share of the side. Tools round, and VOC
#: counts from 1.
SLACK_PIXELS, SLACK_SHARE = 2.0, 0.01
#: Another convention is named if this share of boxes is wrong, and it mends this share of them.
WRONG_SHARE, MENDED_SHARE = 0.1, 0.9
#: Fewer wrong boxes than this fit some other order of the numbers by chance.
MIN_WRONG = 3
_ORDERS = {
    "xyxy": "x1, y1, x2, y2",
    "xywh": "x, y, width, height",
    "cxcywh": "centre x, centre y, width, height",
    "yxyx": "y1, x1, y2, x2",
}


class Convention(NamedTuple):
    #: "xyxy", "xywh", "cxcywh" or "yxyx".
    order: str
    #: Whether the numbers are shares of the image's sides, and not pixels.
    normalised: bool = False

    def __str__(self) -> str:
        return f"{_ORDERS[self.order]} {'from 0 to 1' if self.normalised else 'in pixels'}"


CONVENTIONS = [Convention(order, unit) for unit in (False, True) for order in _ORDERS]


class BoxFaults(NamedTuple):
    """A flag for each box. None has both."""

    #: It has no area, or a number that is not finite.
    empty: np.ndarray
    outside: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        return self.empty | self.outside


def corners(boxes: ArrayLike, sizes: ArrayLike, convention: Convention) -> np.ndarray:
    """As x1, y1, x2, y2 in pixels. `sizes` has width and height, for each box or once for all."""
    numbers = np.asarray(boxes, np.float64).reshape(-1, 4)
    first, second = numbers[:, :2], numbers[:, 2:]
    with np.errstate(invalid="ignore", over="ignore"):
        if convention.order == "xywh":
            second = first + second
        elif convention.order == "cxcywh":
            first, second = first - second / 2, first + second / 2
        elif convention.order == "yxyx":
            first, second = first[:, ::-1], second[:, ::-1]
        return np.hstack([first, second]) * (np.tile(sizes, 2) if convention.normalised else 1)


def faults(boxes: ArrayLike, sizes: ArrayLike, convention: Convention) -> BoxFaults:
    points, sides = corners(boxes, sizes, convention), np.asarray(sizes, np.float64)
    low, high = points[:, :2], points[:, 2:]
    # Shares of the sides, when taken for pixels, make a speck in the corner.
    is_speck = (np.abs(points) < 2).all(1) & (not convention.normalised)
    empty = ~np.isfinite(points).all(1) | (high <= low).any(1) | is_speck
    slack = np.maximum(SLACK_PIXELS, SLACK_SHARE * sides)
    return BoxFaults(empty, ((low < -slack) | (high > sides + slack)).any(1) & ~empty)


def best_fit(boxes: ArrayLike, sizes: ArrayLike) -> tuple[Convention, int]:
    """The convention in which the fewest boxes are wrong, and how many are."""
    wrong = {each: int(faults(boxes, sizes, each).wrong.sum()) for each in CONVENTIONS}
    return min(wrong.items(), key=lambda pair: pair[1])


def other_convention(boxes: ArrayLike, sizes: ArrayLike, stated: Convention) -> Convention | None:
    """The one that the boxes are in, if it is clearly not the stated one."""
    wrong = faults(boxes, sizes, stated).wrong
    if wrong.sum() < max(MIN_WRONG, WRONG_SHARE * len(wrong)):
        return None
    best, left = best_fit(boxes, sizes)
    return best if left <= (1 - MENDED_SHARE) * wrong.sum() else None
