"""Whether two versions of an image differ in geometry, and not only in colour, noise or holes."""

import numpy as np

from stoker.integrity.pipeline import limits


def has_moved(first: np.ndarray, second: np.ndarray, region: np.ndarray | None = None) -> bool:
    """Both are as `planes` gives them. Edges that stay within `region` mean that nothing moved."""
    if first.shape != second.shape:
        return False
    a, b = _grey(first), _grey(second)
    edges_a, edges_b = _edges(a), _edges(b)
    energy_a, energy_b = (float(np.sum(np.abs(edges) ** 2)) for edges in (edges_a, edges_b))
    if not 0 < energy_a / limits.FADED < energy_b < energy_a * limits.FADED:
        return False
    is_textured = (a[..., 1:] != a[..., :-1]) | (b[..., 1:] != b[..., :-1])
    if np.mean((a == b)[..., 1:][is_textured], dtype=float) > limits.UNTOUCHED:  # Holes.
        return False
    kept = _kept(edges_a, edges_b)
    if np.allclose(np.sort(a, None), np.sort(b, None), atol=1e-4 * np.ptp(a)):  # Flips and turns.
        return kept < limits.KEPT_EDGES_AFTER_FLIP
    if region is not None and region.shape[-2:] == a.shape[-2:]:
        inside = _reduced(_grey(region != 0))[..., :-1, :-1].max(0) > 0
        kept = max(kept, _kept(edges_a * inside, edges_b * inside))
    alike = abs(np.vdot(edges_a, edges_b).real) / np.sqrt(energy_a * energy_b)
    return max(kept, alike) < limits.KEPT_EDGES and not _is_noise(a - b)


def is_symmetric(array: np.ndarray) -> bool:
    """Whether some flip or turn leaves it as it is."""
    is_stack = array.ndim > 2 and array.shape[-3] >= limits.MIN_IMAGE_SIDE
    flips = [(-1,), (-2,), (-1, -2), *[(-3,)] * is_stack]
    versions = [np.flip(array, axes) for axes in flips]
    return any(np.array_equal(array, other) for other in (*versions, array.swapaxes(-1, -2)))


def _grey(array: np.ndarray) -> np.ndarray:
    """A stack of planes."""
    stack = np.nan_to_num(array.reshape(-1, *array.shape[-2:]).astype(np.float32))
    return stack.mean(0, keepdims=True) if len(stack) <= 4 else stack


def _reduced(stack: np.ndarray, by: int | None = None) -> np.ndarray:
    by = by or max(1, min(stack.shape[1:]) // limits.MOTION_SIDE)
    rows, columns = stack.shape[1] // by, stack.shape[2] // by
    return stack[:, : rows * by, : columns * by].reshape(-1, rows, by, columns, by).mean((2, 4))


def _edges(stack: np.ndarray) -> np.ndarray:
    """Gradients, as complex numbers."""
    small = _reduced(stack)
    return np.diff(small, axis=2)[:, :-1] + 1j * np.diff(small, axis=1)[:, :, :-1]


def _kept(first: np.ndarray, second: np.ndarray) -> float:
    """The share of either's strong edges that the other has in the same place and direction."""
    product = first * second.conj()
    agrees = np.abs(product.real) > 0.9 * np.abs(product)
    shares = [0.0]
    for strength in (np.abs(first), np.abs(second)):
        if (some := strength[strength > 0.02 * strength.max()]).size:
            shares.append(float(np.mean(agrees[strength >= np.quantile(some, 0.7)])))
    return max(shares)


def _is_noise(difference: np.ndarray) -> bool:
    """Means of 16 independent values vary a sixteenth as much as the values."""
    return bool(16 * _reduced(difference, 4).var() < 3 * difference.var())
