"""Notes a call of Pillow's on a lazy image, to be carried out with the others in one go."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from stoker import spot_checks
from stoker.fallback import Event, Fallback, NotKnown
from stoker.patching.lazy_images import LazyImage, is_plain, new_image
from stoker.patching.opened import lazy_of
from stoker.patching.patches import fetch, suspended
from stoker.patching.pixels import BANDS, Pixels
from stoker.transforms.edits import load_steps
from stoker.transforms.kernels.interpreter import MAX_PIXELS
from stoker.transforms.operations import Edit

#: For fewer pixels than this, Pillow is done in less time than it takes to set a kernel going.
WORTH_COPYING_PIXELS = 96 * 96
#: An image that is edited more often is being cut into tiles, which Pillow does sooner.
MAX_USES = 4
#: A larger image would make a check take long, so a smaller one is waited for.
MAX_CHECKED_PIXELS = 2**21
_WHOLE = (int, np.integer)


def noted(
    name: str,
    image: Any,
    edits: tuple[Edit, ...],
    ordinary: Callable[[Any], Any],
    size: tuple[int, int] | None = None,
    costly: bool = False,
    keeps_info: bool = True,
) -> Any:
    """What `ordinary(image)` gives, as a lazy image where it can be.

    `costly` says that the edits are worth a copy of an image that is not lazy yet.
    """
    size = size or image.size
    if not (is_plain(image) and 0 < image.width * image.height <= MAX_PIXELS):
        return ordinary(image)
    lazy = lazy_of(image)
    if not (costly or (lazy and lazy.uses < MAX_USES)):
        return ordinary(image)
    if not is_sound(name, image, edits, ordinary, size):
        return ordinary(image)
    lazy = (lazy or LazyImage(Pixels.of(image))).then(*edits)
    fetch.resources.tally[Event.FUSED_EDIT] += 1
    return new_image(lazy, image.mode, size, image.info if keeps_info else {})


def is_large(image: Any) -> bool:
    return bool(image.width * image.height >= WORTH_COPYING_PIXELS)


def is_sound(
    name: str,
    image: Any,
    edits: tuple[Edit, ...],
    ordinary: Callable[[Any], Any],
    size: tuple[int, int],
) -> bool:
    """Whether the kernels cover the edits, and have not been seen to differ from Pillow."""
    tally = fetch.resources.tally
    try:
        load_steps(edits)
        if spot_checks.is_due(name):
            if max(image.width * image.height, size[0] * size[1]) > MAX_CHECKED_PIXELS:
                spot_checks.try_again(name)
            elif difference := _difference(image, edits, ordinary):
                raise spot_checks.turn_off(name, f"fused {name}", "Pillow", difference, tally)
    except (Fallback, NotKnown) as reason:
        tally.fell_back(reason if type(reason) is Fallback else f"{name} is not fused: {reason}")
        return False
    except Exception as error:  # Such as a kernel that can't be compiled.
        spot_checks.turn_off(name, f"fused {name}", "Pillow", repr(error), tally)
        return False
    return True


def _difference(like: Any, edits: tuple[Edit, ...], ordinary: Callable[[Any], Any]) -> str:
    """On noise of the image's size, so that the image itself stays undecoded."""
    count = like.width * like.height * BANDS[like.mode]
    noise = np.random.default_rng(0).integers(16, 240, count, np.uint8).tobytes()
    try:
        got = LazyImage(Pixels(like.mode, like.size, noise), edits).result()
        with suspended():
            wanted = ordinary(Image.frombytes(like.mode, like.size, noise))
    except Exception as error:
        return repr(error)
    is_same = (got.mode, got.size, bytes(got.data())) == (
        wanted.mode,
        wanted.size,
        wanted.tobytes(),
    )
    return "" if is_same else "its pixels differ"


def named(names: tuple[str, ...], args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by their names. Empty if it has any other."""
    given = dict(zip(names, args, strict=False), **kwargs)
    is_known = len(given) == len(args) + len(kwargs) and all(map(names.__contains__, kwargs))
    return given if is_known else {}


def integers(values: Any, count: int) -> tuple[int, ...] | None:
    is_sequence = type(values) in (list, tuple) and len(values) == count
    if is_sequence and all(isinstance(value, _WHOLE) for value in values):
        return tuple(map(int, values))
    return None


def is_number(value: Any) -> bool:
    return type(value) is float or isinstance(value, Real)


def colour(fill: Any, mode: str) -> tuple[int, int, int] | None:
    """Pillow takes a lone number for a packed colour, and clips levels."""
    if type(fill) is int and (mode == "L" or fill == 0):
        fill = (fill,) * BANDS[mode]
    if type(fill) is not tuple or len(fill) != BANDS[mode]:
        return None
    if not all(type(level) is int and 0 <= level <= 255 for level in fill):
        return None
    return fill if len(fill) == 3 else fill * 3
