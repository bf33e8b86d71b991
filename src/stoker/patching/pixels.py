"""The pixels that a lazy image starts from: a copy in memory, or what a file decodes to."""

import io
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageFile

from stoker.compat import pillow
from stoker.decoding import entries
from stoker.fallback import Event
from stoker.patching.origins import Origin
from stoker.patching.patches import fetch, suspended

if TYPE_CHECKING:  # It loads the compiler.
    from stoker.decoding.batch import ImageBatch

BANDS = {"RGB": 3, "L": 1, "RGBA": 4, "P": 1}


class Pixels:
    """Interleaved bytes that nothing else refers to."""

    #: Under which the cache may have them.
    key: bytes | None = None

    def __init__(self, mode: str, size: tuple[int, int], data: Any) -> None:
        self.mode, self.size, self._data = mode, size, data
        self.shape = size[1], size[0], BANDS[mode]

    @staticmethod
    def of(image: Image.Image) -> "Pixels":
        return Pixels(image.mode, image.size, image.tobytes())

    def data(self) -> Any:
        return self._data

    def image(self) -> Image.Image:
        """A new one, which may be changed."""
        return Image.frombytes(self.mode, self.size, self.data())


class FilePixels(Pixels):
    """The cache gets them when they are first used, as only then is it known at what size.

    To the kernels it is `ImageFiles` of one image.
    """

    #: Empty if Pillow has decoded it already.
    _origin = Origin(b"")
    _loads = 0
    _decoded: Image.Image | None = None
    _written = False
    decoding_seconds = 0.0

    def __init__(self, opened: Any, key: bytes | None) -> None:
        super().__init__(opened.mode, opened.size, None)
        self._resources = fetch.resources
        self._cache = self._resources.cache
        self.key = key if self._cache else None
        self._start = time.perf_counter()
        self._allows_damage = ImageFile.LOAD_TRUNCATED_IMAGES

    def is_cached(self) -> bool:
        """At any size. Only a file that has been decoded with no error has an entry."""
        cache, key = self._cache, self.key
        if not (cache and key):
            return False
        return bool(cache.find(key) or (cache.disk and entries.is_on_disk(cache.disk, key)))

    def keep_file(self, origin: Origin) -> None:
        self._origin = origin.kept()

    def adopt(self, loaded: Any) -> None:
        self._decoded = pillow.sharing_pixels(loaded)
        self.decoding_seconds = time.perf_counter() - self._start
        self._resources.tally[Event.PILLOW_DECODE] += 1

    def keys(self) -> Sequence[bytes | None]:
        return [self.key]

    def load(self, batch: "ImageBatch", which: list[int]) -> None:
        """An image that is used again, as for several crops, is decoded whole and only once."""
        self._loads += 1
        if self._decoded is None and self._loads == 1 and not self._was_more_lenient():
            batch.set_encoded(which, [np.frombuffer(self._origin.content(), np.uint8)])
        else:
            batch.set_pixels(0, self._uncached(), self.shape)

    def data(self) -> Any:
        if self._cache and self.key and self._decoded is None:
            if (data := entries.whole_bytes(self._cache, self.key)) is not None:
                self._resources.tally[Event.CACHE_HIT] += 1
                return data
            if (image := self._cached_image()) is not None:
                return image.tobytes()
        self.keep_whole()
        return self._uncached()

    def image(self) -> Image.Image:
        if self._decoded is None and (image := self._cached_image()) is not None:
            return image
        self.keep_whole()
        return self._decode().copy()

    def keep_whole(self) -> None:
        cache, key, (height, width, bands) = self._cache, self.key, self.shape
        size = height * width * bands
        if not (cache and key and size):
            return
        in_memory, on_disk = cache.wants(key, size), cache.disk_wants(key) and not self._written
        if (in_memory or on_disk) and not cache.find(key, entries.WHOLE):
            data, tally = self._uncached(), self._resources.tally
            if in_memory:
                entries.put_whole(cache, key, data, self.shape)
            if on_disk and cache.disk:
                entries.write_whole(cache.disk, key, data, self.shape, self.decoding_seconds, tally)
                self._written = True

    def _cached_image(self) -> Image.Image | None:
        if not (self._cache and self.key):
            return None
        image = entries.whole_image(self._cache, self.key, self.mode, self.size)
        self._resources.tally[Event.CACHE_HIT] += image is not None
        if image is None and (
            hit := entries.read_whole(self._cache, self.key, self._resources.tally)
        ):
            return entries.image_of(hit.data.data, hit.variant, self.mode, self.size)
        return image

    def _uncached(self) -> bytes:
        if self._data is None:
            self._data = self._decode().tobytes()
        return self._data

    def _was_more_lenient(self) -> bool:
        """Code may allow damaged files only while it loads one."""
        return self._allows_damage and not ImageFile.LOAD_TRUNCATED_IMAGES

    @contextmanager
    def _as_lenient(self) -> Iterator[None]:
        if allows := self._was_more_lenient():
            ImageFile.LOAD_TRUNCATED_IMAGES = True
        try:
            yield
        finally:
            if allows:
                ImageFile.LOAD_TRUNCATED_IMAGES = False

    def _decode(self) -> Image.Image:
        if self._decoded is None:
            self._start = time.perf_counter()
            file = io.BytesIO(self._origin.content())
            with suspended(), self._as_lenient(), Image.open(file) as again:
                again.load()
                if (again.mode, again.size) != (self.mode, self.size):
                    raise OSError("an image's file was rewritten while the image was in use")
                self.adopt(again)
        assert self._decoded is not None
        return self._decoded
