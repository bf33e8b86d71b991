"""Pillow images whose pixels are not made until someone looks.

Note [Pixels on demand]. Pillow reaches an image's pixels through its attribute `_im` alone. A
promised image has no such attribute, so the first look falls through to `_OnDemand`, which makes
them. Until then, edits only add to the promise, and a fused pipeline does them all in one go.
"""

import weakref
from typing import Any

from PIL import Image

from stoker.patching.patches import here
from stoker.patching.pixels import Pixels

#: A small image's promise may hold large pixels, so a thread has no more open than this.
MAX_OPEN = 8

#: A name that `single.py` has a step for, and that step's arguments.
Edit = tuple[Any, ...]


class Promise:
    def __init__(self, pixels: Pixels, edits: tuple[Edit, ...] = ()) -> None:
        self._parts, self.uses = (pixels, edits), 0

    def use(self) -> tuple[Pixels, tuple[Edit, ...]]:
        """From its second use on, the edits have been made, lest each crop resize again."""
        if self.uses:
            self.result()
        self.uses += 1
        return self._parts

    def then(self, *more: Edit) -> "Promise":
        pixels, edits = self.use()
        return Promise(pixels, edits + more)

    def result(self) -> Pixels:
        pixels, edits = self._parts
        if edits:
            # Imported late, so that images without edits never load the compiler.
            from stoker.patching import single

            self._parts = (pixels := single.edited(pixels, edits)), ()
        return pixels


class _OnDemand:
    def __get__(self, image: Any, kind: type) -> Any:
        own = {} if image is None else vars(image)
        if (promise := own.get("_promise")) is not None:
            own.setdefault("_im", promise.result().image().im)
            own.pop("_promise", None)
        if "_im" not in own:
            raise AttributeError("_im")
        return own["_im"]


def allow() -> bool:
    """False if this Pillow keeps its pixels in another way."""
    if "_im" not in vars(Image.Image()):
        return False
    Image.Image._im = _OnDemand()  # type: ignore[assignment]
    return True


def made_to(image: Any) -> Promise | None:
    """The image's promise, if nobody has looked at its pixels or replaced them."""
    own = vars(image)
    return None if "_im" in own else own.get("_promise")


def give(image: Any, promise: Promise) -> None:
    del image._im
    image._promise = promise
    debts = here.debts
    debts.append(weakref.ref(image))
    if len(debts) > 2 * MAX_OPEN:
        debts[:] = [debt for debt in debts if debt() is not None]
        while len(debts) > MAX_OPEN:
            getattr(debts.pop(0)(), "_im", None)


def new_image(promise: Promise, mode: str, size: tuple[int, int], info: dict[Any, Any]) -> Any:
    image = Image.Image()
    image._mode, image._size, image.info = mode, size, info.copy()
    give(image, promise)
    return image


def keep_all() -> None:
    """At the end of a fetch, so that no promise outlives it."""
    while here.debts:
        getattr(here.debts.pop()(), "_im", None)
