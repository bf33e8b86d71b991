"""Turns sketches into unit vectors that are close for copies.

A view is a crop or a shift of a sketch. It is described by its lowest spatial frequencies, whitened
over this very collection, so that what the images have in common counts for little.
"""

from itertools import product

import numpy as np

from stoker.integrity.files.copies.align import grid, sampler

#: Starts and extents along one side. Any crop of up to 15% a side is within 4.5% of one of them.
_CROPS = [(0.03, 0.94), (0.03, 0.85), (0.12, 0.85), (0.12, 0.76)]
_SHIFTS = [(-0.04, 1.0), (0.04, 1.0)]
VIEWS = np.array(
    [((0, 1), (0, 1)), *product(_CROPS, repeat=2), *product(_SHIFTS, repeat=2)], np.float32
)
DIMENSIONS = 48
FREQUENCIES = 8


class Describer:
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
        seen = self(evenly_spaced(sketches, 5_000), 1)
        # The identity stands in for the images that a small collection lacks.
        prior = max(200, len(seen) / 20) / DIMENSIONS * np.eye(DIMENSIONS)
        variances, directions = np.linalg.eigh(seen.T @ seen + prior)
        self.filters = (directions / np.sqrt(variances)).T.astype(np.float32) @ self.filters

    def __call__(self, sketches: np.ndarray, n_views: int) -> np.ndarray:
        pixels = sketches.reshape(len(sketches), -1).astype(np.float32)
        vectors = pixels @ self.filters[:n_views].reshape(-1, pixels.shape[1]).T
        vectors = vectors.reshape(-1, DIMENSIONS)
        return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + 1e-12)[:, None]


def evenly_spaced(sketches: np.ndarray, count: int) -> np.ndarray:
    return sketches[:: max(1, len(sketches) // count)]
