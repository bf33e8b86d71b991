"""Compares one field of torch's batch with stoker's, within what "the same work" allows."""

import reprlib
from dataclasses import dataclass

import numpy as np

from stoker.verification.fields import BatchField

PIXEL_LEVELS = 2
#: Rounding, in machine epsilons: a few operations in float32, or one last cast to a 16-bit type.
ROUNDING, HALF_ROUNDING, HALF_EPSILON = 32, 1, 1e-4
CHANNELS = (1, 3, 4)
#: Values are compared in float64, this many at a time.
CHUNK = 1 << 20


@dataclass
class Tolerance:
    """Judges fields, and remembers the allowances that they needed."""

    #: The largest difference between pixels that was allowed, in levels of 255.
    pixel_levels: float = 0.0
    rounded: bool = False

    def how(self, wanted: BatchField, got: BatchField, levels: tuple[float, ...]) -> str | None:
        """How they differ, if they do. `levels` are those of stoker's approximate work so far."""
        for aspect, value in wanted.form.items():
            if value != got.form.get(aspect):
                return contrast(aspect, value, got.form.get(aspect))
        if isinstance(wanted.values, np.ndarray):
            return self._arrays(wanted, got.values, _level(wanted, levels))
        if wanted.values == got.values:
            return None
        at = next(n for n, value in enumerate(wanted.values) if value != got.values[n])
        aspect = f"item {at}" if "length" in wanted.form else "value"
        return contrast(aspect, wanted.values[at], got.values[at])

    def _arrays(self, field: BatchField, got: np.ndarray, level: float) -> str | None:
        wanted, got = field.values.ravel(), got.ravel()
        if wanted.dtype == got.dtype and wanted.tobytes() == got.tobytes():
            return None
        if field.epsilon or level:
            starts = range(0, wanted.size, CHUNK)
            parts = [(wanted[n : n + CHUNK], got[n : n + CHUNK]) for n in starts]
            wrong = np.concatenate([self._beyond(*part, field.epsilon, level) for part in parts])
        else:
            wrong = wanted != got
        if not wrong.any():
            return None
        at = int(wrong.argmax())
        if not field.values.ndim:
            return contrast("value", wanted[at].item(), got[at].item())
        index = list(map(int, np.unravel_index(at, field.values.shape)))
        first = contrast(f"the first, at {index}", wanted[at].item(), got[at].item())
        margin = f" by over {PIXEL_LEVELS} levels of 255" if level else ""
        return f"{wrong.sum():,} of {wrong.size:,} values differ{margin}; {first}"

    def _beyond(
        self, wanted: np.ndarray, got: np.ndarray, epsilon: float, level: float
    ) -> np.ndarray:
        """Which values differ by more than is allowed."""
        wanted = wanted.astype(np.result_type(wanted, np.float64))
        equal = (wanted == got) | (np.isnan(wanted) & np.isnan(got))
        with np.errstate(invalid="ignore", over="ignore"):
            gap = np.where(equal, 0, np.abs(wanted - got))
        size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
        # A value near 0 may be the difference of two larger ones, as after Normalize.
        scale = size + min(1.0, size.max())
        rounding = epsilon * (HALF_ROUNDING if epsilon > HALF_EPSILON else ROUNDING) * scale
        allowed = gap <= rounding + PIXEL_LEVELS * level
        if (pixels := allowed & (gap > rounding)).any():
            self.pixel_levels = max(self.pixel_levels, float(gap[pixels].max()) / level)
        self.rounded |= bool((~equal & (gap <= rounding)).any())
        return ~allowed


def _level(field: BatchField, levels: tuple[float, ...]) -> float:
    """The size of one level in this field, or 0 if it can't hold approximate pixels."""
    shape = field.values.shape
    has_channels = len(shape) >= 3 and (shape[-3] in CHANNELS or shape[-1] in CHANNELS)
    if not has_channels and "mode" not in field.form:
        return 0.0
    if field.values.dtype == np.uint8:
        return float(1 in levels)
    return max(levels, default=0.0) if field.epsilon else 0.0


def contrast(aspect: str, wanted: object, got: object) -> str:
    return f"{aspect}: {_shown(wanted)} on torch, {_shown(got)} on stoker"


def _shown(value: object) -> str:
    return f"{value:.9g}" if isinstance(value, float) else reprlib.repr(value)
