"""How one image was scaled, and in which order its colours are."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.spatial.targets import Targets


@dataclass(frozen=True)
class Levels:
    """Each array has a number for each channel."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    #: The gap between neighbouring values, if they are still 8-bit levels. It gives the scale
    #: whatever the image shows. NaN once arithmetic on floats has blurred the levels.
    step: np.ndarray
    #: Red less blue in the image's file, on average. NaN if that is not known.
    stored_warmth: float
    is_picture: bool
    size: int


def levels_of(targets: Targets, stored: Image.Image | None) -> Levels:
    image = targets.image
    is_colour = targets.is_picture and image.ndim == 3
    channels = image[:3].reshape(3, -1) if is_colour else image.reshape(1, -1)
    some = np.nan_to_num(channels[:, :: 1 + channels.shape[1] // 16384].astype(np.float64))
    return Levels(
        some.min(1),
        some.max(1),
        some.mean(1),
        some.std(1),
        np.array([_step(channel) for channel in some]),
        _warmth(stored) if stored and is_colour else np.nan,
        is_colour,
        image.size,
    )


def _step(values: np.ndarray) -> float:
    gaps = np.diff(np.unique(values))
    if not limits.MIN_LEVELS <= len(gaps) <= 256:
        return np.nan
    step = float(np.quantile(gaps, 0.25, method="lower"))
    is_regular = np.abs(gaps / step - np.round(gaps / step)) < 0.02
    return step if np.mean(is_regular) > 0.9 and np.mean(gaps < 1.5 * step) > 0.5 else np.nan


def _warmth(image: Image.Image) -> float:
    with suppress(Exception):  # The scan of the files reports a damaged one.
        image.draft("RGB", (64, 64))
        red, _, blue = np.asarray(image.convert("RGB").resize((16, 16))).mean((0, 1))
        return float(red - blue)
    return np.nan
