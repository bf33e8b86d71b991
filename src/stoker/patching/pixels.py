"""The pixels that a promised image starts from: a copy in memory, or what a file decodes to."""

import io
import os
from typing import Any

from PIL import Image

from stoker.cache.store import Cache, Entry
from stoker.patching.patches import suspended

BANDS = {"RGB": 3, "L": 1, "RGBA": 4, "P": 1}


class Pixels:
    """Interleaved bytes that nothing else refers to."""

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
    """The cache gets them when they are first used, as only then is it known at what size."""

    #: The file, for when the cache has its pixels at another size, or no more.
    _origin: int | bytes = b""

    def __init__(self, opened: Any, cache: Cache, key: bytes, origin: int | bytes) -> None:
        """`origin` is the file's descriptor, or its bytes."""
        super().__init__(opened.mode, opened.size, None)
        self.cache, self._key = cache, key
        #: Only a file that has been decoded with no error has an entry.
        self.entry = cache.find(key)
        self._decoded: Image.Image | None = None
        if self.entry:
            self._origin = origin if isinstance(origin, bytes) else os.dup(origin)

    def __del__(self, close: Any = os.close) -> None:
        if isinstance(self._origin, int):
            close(self._origin)

    def adopt(self, loaded: Any) -> None:
        self._decoded = loaded._new(loaded.im)

    def cached(self, variant: int = 0) -> Entry | None:
        entry = self.entry
        is_there = entry and entry.variant == variant and self.cache.holds(entry.offset)
        return entry if is_there else None

    def store(self, data: Any, shape: tuple[int, ...], variant: int = 0) -> None:
        self.entry = self.cache.put_bytes(self._key, data, *shape, variant) or self.entry

    def uncached(self) -> bytes:
        if self._data is None:
            self._data = self._decode().tobytes()
        return self._data

    def data(self) -> Any:
        if entry := self.cached():
            copy = bytes(self.cache.view(entry))
            if self.cached():
                return copy
        self.keep_whole()
        return self.uncached()

    def image(self) -> Image.Image:
        if self._decoded is None and (entry := self.cached()):
            image = Image.frombytes(self.mode, self.size, self.cache.view(entry))
            if self.cached():
                return image
        self.keep_whole()
        return self._decode().copy()

    def keep_whole(self) -> None:
        height, width, bands = self.shape
        if not self.cached() and height * width and self.cache.has_room(height * width * bands):
            self.store(self.uncached(), self.shape)

    def _decode(self) -> Image.Image:
        if self._decoded is None:
            data = self._origin
            if isinstance(data, int):
                data = os.pread(data, os.fstat(data).st_size, 0)
            with suspended(), Image.open(io.BytesIO(data)) as again:
                again.load()
                if (again.mode, again.size) != (self.mode, self.size):
                    raise OSError("an image's file was rewritten while the image was in use")
                self.adopt(again)
        assert self._decoded is not None
        return self._decoded
