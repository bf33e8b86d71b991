"""Aligns pairs of grey images, and scores how well their detail agrees. All in batches.

A window says where a copy lies in its source: for y and then x, its start and its extent, as
fractions of the source's side.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

#: The share of each side of a copy that is left out: borders are often padded or smeared.
MARGIN = 0.04
#: Blur, in grid cells: before sampling, and for the background that detail is measured from.
SAMPLING_BLUR = 0.55
BACKGROUND_BLUR = 1.6
#: Contrast is evened out over this many cells, so that one strong edge can't carry a match.
CONTRAST_BLUR = 2.5
#: Areas with less than this share of the image's mean energy count as flat, and stay weak.
CONTRAST_FLOOR = 0.2
MAX_STEP = 0.06
MIN_EXTENT, MAX_EXTENT = 0.55, 1.45


@dataclass(frozen=True)
class Alignment:
    windows: np.ndarray
    #: The detail of both images on one grid, zero where they don't overlap.
    sources: np.ndarray
    copies: np.ndarray

    def similarity(self) -> np.ndarray:
        """The cosine between the details, from -1 to 1."""
        a, b = _evened(self.sources), _evened(self.copies)
        return _dot(a, b) / np.sqrt(_dot(a, a) * _dot(b, b) + 1e-6)


def sampler(positions: np.ndarray, blur: float | np.ndarray, size: int) -> np.ndarray:
    """Rows of weights that read a line of `size` pixels at these fractions of its length."""
    centres = (np.arange(size, dtype=np.float32) + 0.5) / size
    weights = positions.astype(np.float32).clip(centres[0], centres[-1])[..., None] - centres
    weights *= weights
    weights *= np.asarray(-0.5 / np.square(blur), np.float32)
    # The floor keeps clear of denormal numbers, which are very slow.
    np.exp(np.maximum(weights, -20, out=weights), out=weights)
    weights /= (weights @ np.ones(size, np.float32))[..., None]
    return weights


def grid(cells: int) -> np.ndarray:
    return MARGIN + (1 - 2 * MARGIN) * (np.arange(cells, dtype=np.float32) + 0.5) / cells


def align(
    sources: np.ndarray, copies: np.ndarray, windows: np.ndarray, cells: int, steps: int
) -> Alignment:
    """Improve each window by Gauss-Newton steps (Lucas and Kanade's method, inverse form)."""
    sources, windows = sources.astype(np.float32), windows.astype(np.float32)
    whole = sampler(grid(cells), SAMPLING_BLUR / cells, copies.shape[-1])
    target = _detail(whole @ copies.astype(np.float32) @ whole.T)
    solver = _solver(target) if steps else target
    for _ in range(steps):
        seen, inside = _windowed_detail(sources, windows, cells)
        wanted = target * inside
        gain = np.sqrt(_dot(wanted, wanted) / (_dot(seen, seen) + 1e-6))[:, None, None]
        error = (wanted - gain * seen).reshape(len(seen), -1, 1)
        shift, stretch = (
            (solver @ error).clip(-MAX_STEP, MAX_STEP).reshape(-1, 2, 2).transpose(1, 0, 2)
        )
        windows[..., 0] += windows[..., 1] * (shift - stretch / 2)
        windows[..., 1] = (windows[..., 1] * (1 + stretch)).clip(MIN_EXTENT, MAX_EXTENT)
    seen, inside = _windowed_detail(sources, windows, cells)
    return Alignment(windows, seen, target * inside)


def blurred(images: np.ndarray, blur: float) -> np.ndarray:
    weights = _blur(images.shape[-1], blur)
    return weights @ images @ weights.T


def _windowed_detail(
    sources: np.ndarray, windows: np.ndarray, cells: int
) -> tuple[np.ndarray, np.ndarray]:
    """The detail that each window shows, and which cells of it lie inside the source."""
    positions = windows[..., :1] + windows[..., 1:] * grid(cells)
    blur = windows[..., 1, None, None] * (SAMPLING_BLUR / cells)
    weights = sampler(positions, blur, sources.shape[-1])
    within = (np.abs(positions - 0.5) < 0.5 - MARGIN / 2).astype(np.float32)
    inside = within[:, 0, :, None] * within[:, 1, None, :]
    return _detail(weights[:, 0] @ sources @ weights[:, 1].swapaxes(1, 2)) * inside, inside


def _solver(target: np.ndarray) -> np.ndarray:
    """What turns a difference in detail into a shift and a stretch, for y and for x."""
    places = grid(target.shape[-1]) - 0.5
    dy, dx = np.gradient(target, places[1] - places[0], axis=(1, 2))
    slopes = np.stack([dy, dx, dy * places[:, None], dx * places], 1).reshape(len(target), 4, -1)
    normal = slopes @ slopes.swapaxes(1, 2)
    damping = 1e-4 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-3
    return np.linalg.inv(normal + damping * np.eye(4, dtype=np.float32)) @ slopes


def _detail(images: np.ndarray) -> np.ndarray:
    return images - blurred(images, BACKGROUND_BLUR)


def _evened(detail: np.ndarray) -> np.ndarray:
    energy = detail * detail
    floor = CONTRAST_FLOOR * energy.mean((1, 2), keepdims=True) + 1e-3
    return detail / np.sqrt(blurred(energy, CONTRAST_BLUR) + floor)


@cache
def _blur(cells: int, blur: float) -> np.ndarray:
    return sampler((np.arange(cells) + 0.5) / cells, blur / cells, cells)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("pij,pij->p", a, b)
