"""Images that stay encoded."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import simplejpeg
from PIL import Image, ImageFile, UnidentifiedImageError

from stoker.errors import StokerError

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_SIGNATURES = {b"\xff\xd8": "jpg", b"\x89PNG": "png", b"RIFF": "webp", b"GIF8": "gif", b"BM": "bmp"}


@dataclass(frozen=True, slots=True)
class EncodedImage:
    """An image file's bytes."""

    data: bytes
    mode: str
    #: Whether it takes `convert(mode)` to get that mode.
    converted: bool

    @property
    def suffix(self) -> str:
        return next((s for start, s in _SIGNATURES.items() if self.data.startswith(start)), "img")


def decode(data: bytes, mode: str | None) -> Image.Image:
    image = Image.open(io.BytesIO(data))
    image.load()
    return image.convert(mode) if mode else image


def decode_stored(data: bytes, mode: str | None, name: str) -> Image.Image:
    """For an image inside a pack or a data file, which has no path to be known by."""
    try:
        return decode(data, mode)
    except (OSError, SyntaxError) as error:
        cause = "it is not an image" if isinstance(error, UnidentifiedImageError) else error
        raise StokerError(
            f"{name} can't be decoded ({cause}). `stoker check` on its source lists such images."
        ) from error


def is_file(data: bytes) -> bool:
    """Whether these bytes start as an image file does."""
    try:
        return data.startswith(tuple(_SIGNATURES)) and bool(Image.open(io.BytesIO(data)))
    except (OSError, SyntaxError, ValueError):
        return False


def read_rgb(path: str) -> EncodedImage:
    """Stands in for torchvision's default loader, and fails on the files that it fails on."""
    with open(path, "rb", buffering=0) as file:
        data = file.readall()
    try:
        _read_to_the_end(data)
    except Exception as error:  # Pillow's plug-ins raise all sorts.
        cause = "it is not an image" if isinstance(error, UnidentifiedImageError) else error
        raise StokerError(
            f"{path} can't be decoded ({cause}). `stoker check` lists all such files"
        ) from error
    return EncodedImage(data, "RGB", converted=True)


def _read_to_the_end(data: bytes) -> None:
    """A JPEG's coded data is all read even for its smallest size. Pillow has the last word."""
    with suppress(ValueError):
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        if height * width <= (Image.MAX_IMAGE_PIXELS or math.inf):
            simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
            return
    decode(data, None)


@contextmanager
def opened_files() -> Iterator[list[str | bytes]]:
    """A list that gets the path, or the bytes, of each image that Pillow opens."""
    sources: list[str | bytes] = []
    original = Image.open

    def recording(fp: Any, *args: Any, **kwargs: Any) -> Any:
        name = fp if isinstance(fp, str | os.PathLike) else getattr(fp, "name", None)
        if isinstance(fp, io.BytesIO):
            sources.append(fp.getvalue())
        elif isinstance(name, str | os.PathLike):
            sources.append(os.fspath(name))
        return original(fp, *args, **kwargs)

    Image.open = recording
    try:
        yield sources
    finally:
        Image.open = original


def as_encoded(image: Image.Image, sources: list[str | bytes]) -> EncodedImage | None:
    """The source that decodes to exactly this image, if there is one."""
    own = [image.filename] if isinstance(image, ImageFile.ImageFile) and image.filename else []
    for source in dict.fromkeys([*own, *sources]):
        with suppress(OSError, ValueError):
            data = source if isinstance(source, bytes) else Path(source).read_bytes()
            candidate: Image.Image = Image.open(io.BytesIO(data))
            if candidate.size != image.size:
                continue
            if converted := candidate.mode != image.mode:
                candidate = candidate.convert(image.mode)
            if _contents(candidate) == _contents(image):
                return EncodedImage(data, image.mode, converted)
    return None


def _contents(image: Image.Image) -> tuple[Any, ...]:
    return image.tobytes(), image.getpalette()


def encode(image: Image.Image, kind: str = "PNG", **options: Any) -> EncodedImage:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return EncodedImage(file.getvalue(), image.mode, converted=False)
