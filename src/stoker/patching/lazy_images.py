"""Pillow images whose pixels are not made until someone looks.

Note [Pixels on demand]. Pillow reaches an image's pixels through one attribute. A lazy image lacks
it, so the first look falls through to `_OnDemand`, which makes them. Until then, edits are only
noted, and a fused pipeline does them all in one go. No lazy image outlives the fetch that made it.
"""

import weakref
from collections import deque
from typing import Any

from PIL import Image

from stoker.compat import pillow
from stoker.compat.pillow import PIXELS
from stoker.patching.patches import Patch, fetch
from stoker.patching.pixels import Pixels
from stoker.transforms.operations import Drawn, Edit

#: A small lazy image may hold large pixels. Past this excess, a thread's oldest are rendered.
MAX_EXCESS_BYTES = 64 * 2**20
LATEST_IMAGES = 8
#: What each counts for at least, so that those that are gone are forgotten in time.
LEAST_BYTES = 4096
#: A longer chain of edits is carried out before another is added.
MAX_EDITS = 32
#: The modes that kernels work on.
PLAIN_MODES = ("RGB", "L")
_KEPT_AS = "_stoker_lazy"


class LazyImage:
    """Pixels, and the edits that are still to be made to them."""

    def __init__(self, pixels: Pixels, edits: tuple[Edit, ...] = ()) -> None:
        self.parts, self.uses = (pixels, edits), 0

    def use(self) -> tuple[Pixels, tuple[Edit, ...]]:
        """From its second use on, the edits have been made, lest each crop resize again."""
        if self.uses or len(self.parts[1]) >= MAX_EDITS:
            self.result()
        self.uses += 1
        return self.parts

    def then(self, *more: Edit) -> "LazyImage":
        pixels, edits = self.use()
        return LazyImage(pixels, edits + more)

    def key(self) -> bytes | None:
        """Bytes that stand for its pixels, if it comes from a file that may be cached."""
        pixels, edits = self.parts
        is_drawn = any(type(edit) is Drawn for edit in edits)
        return b"%b%r" % (pixels.key, edits) if pixels.key and not is_drawn else None

    def result(self) -> Pixels:
        pixels, edits = self.parts
        if edits:
            # Imported late, so that images without edits never load the compiler.
            from stoker.patching.rendering import edited

            self.parts = (pixels := edited(pixels, edits)), ()
        return pixels


class _OnDemand:
    def __get__(self, image: Any, kind: type) -> Any:
        own = {} if image is None else vars(image)
        if (lazy := own.get(_KEPT_AS)) is not None:
            own.setdefault(PIXELS, lazy.result().image().im)
            own.pop(_KEPT_AS, None)
        if PIXELS not in own:
            raise AttributeError(PIXELS)
        return own[PIXELS]


#: It must be in place for as long as there is a lazy image.
ON_DEMAND = Patch(Image.Image, PIXELS, _OnDemand())


def is_plain(image: Any) -> bool:
    """Whether the image is Pillow's own, and no more than grey or RGB pixels."""
    is_pillows = type(image).__module__.startswith("PIL.") and "transparency" not in image.info
    return is_pillows and image.mode in PLAIN_MODES


def lazy_part(image: Any) -> LazyImage | None:
    """None once someone has looked at the image's pixels, or replaced them."""
    own = vars(image)
    return None if PIXELS in own else own.get(_KEPT_AS)


def make_lazy(image: Any, lazy: LazyImage) -> None:
    own = vars(image)
    del own[PIXELS]
    own[_KEPT_AS] = lazy
    (width, height), (own_width, own_height) = lazy.parts[0].size, image.size
    excess = max(LEAST_BYTES, 3 * (width * height - own_width * own_height))
    fetch.pending.append((weakref.ref(image), excess))
    fetch.excess += excess
    if fetch.excess > MAX_EXCESS_BYTES:
        _load_oldest()


def _load_oldest() -> None:
    """Never the latest few, which the user's code is still editing."""
    pending = deque(
        each for each in fetch.pending if (it := each[0]()) is not None and lazy_part(it)
    )
    fetch.pending, fetch.excess = pending, sum(excess for _, excess in pending)
    while fetch.excess > MAX_EXCESS_BYTES // 2 and len(pending) > LATEST_IMAGES:
        image, excess = pending.popleft()
        fetch.excess -= excess
        getattr(image(), PIXELS, None)


def new_image(lazy: LazyImage, mode: str, size: tuple[int, int], info: dict[Any, Any]) -> Any:
    image = pillow.without_pixels(mode, size)
    image.info = info.copy()
    make_lazy(image, lazy)
    return image


def load_pending() -> None:
    """At the end of a fetch."""
    while fetch.pending:
        getattr(fetch.pending.pop()[0](), PIXELS, None)
    fetch.excess = 0
