"""Decodes one image to its end, and says what is wrong or odd about it. It runs in a child."""

import hashlib
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError, features

from stoker.integrity.files.items import ImageItem

SKETCH = 32
#: Larger images are taken for decompression bombs, as Pillow takes them.
MAX_PIXELS = 178_956_970
MAX_FILE_BYTES = 2**30
#: A colour's entry in the histogram, by its number of pixels.
_SHARES = (np.sqrt(np.arange(SKETCH**2 + 1) / SKETCH**2) * 255).astype(np.uint8)
_DAMAGE = re.compile(r"premature end|bad (huffman|arithmetic) code|instead of rst", re.IGNORECASE)
_TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))


class ImageSummary(NamedTuple):
    """What a scan keeps of an image. The fields are the columns of the scan cache."""

    #: Why it can't be read.
    damage: str | None = None
    #: One of the keys of `file_findings.ODDITIES`.
    oddity: str | None = None
    digest: bytes = b""
    #: Grey, `SKETCH` pixels a side.
    sketch: bytes = b""
    #: A histogram of 64 colours.
    colours: bytes = b""
    #: As stored, before any EXIF rotation.
    width: int = 0
    height: int = 0
    #: Whether that rotation swaps them.
    is_sideways: bool = False


class DamagedImage(Exception):
    """The file can't be used. The message says why."""


class UnsupportedImage(Exception):
    """The file may be valid, but Pillow has no decoder for it."""


class Decoded(NamedTuple):
    #: Upright, in RGB or L, and perhaps reduced.
    image: Image.Image
    oddity: str | None
    #: As stored.
    size: tuple[int, int]
    is_sideways: bool = False


def summarise(arrays: Sequence[Any], item: ImageItem) -> ImageSummary:
    try:
        data = contents(arrays, item)
        if isinstance(data, np.ndarray):
            image = Image.fromarray(data)
            return _summary_of(Decoded(image, None, image.size), data.data)
        return _summary_of(decode(data, 2 * SKETCH), data)
    except DamagedImage as damage:
        return ImageSummary(str(damage))
    except UnsupportedImage:
        return ImageSummary(None, "unsupported", hashlib.sha256(data).digest()[:16])


def load_image(arrays: Sequence[Any], item: ImageItem, side: int) -> Image.Image:
    """Upright, and at least this large if the image is."""
    data = contents(arrays, item)
    return Image.fromarray(data) if isinstance(data, np.ndarray) else decode(data, side).image


def contents(arrays: Sequence[Any], item: ImageItem) -> Any:
    """Its file's bytes, or its pixels."""
    held = str(item.name) if item.array < 0 else arrays[item.array][item.row]
    if isinstance(held, str):
        return _read(held)
    if held is None or (isinstance(held, bytes) and not held):
        raise DamagedImage("it is missing" if held is None else "it is empty")
    return held if isinstance(held, bytes) else np.ascontiguousarray(held)


def _summary_of(decoded: Decoded, data: bytes | memoryview) -> ImageSummary:
    small = decoded.image.resize((SKETCH, SKETCH), Image.Resampling.BILINEAR, reducing_gap=3)
    levels = np.frombuffer((small if small.mode == "RGB" else small.convert("RGB")).tobytes(), "u1")
    bins = levels[::3] >> 6 << 4 | levels[1::3] >> 6 << 2 | levels[2::3] >> 6
    colours = _SHARES[np.bincount(bins, minlength=64)].tobytes()
    digest, sketch = hashlib.sha256(data).digest()[:16], small.convert("L").tobytes()
    return ImageSummary(
        None, decoded.oddity, digest, sketch, colours, *decoded.size, decoded.is_sideways
    )


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
                raise DamagedImage("it is over 1 GB")
            file.seek(0)
            data = file.readall()
    except FileNotFoundError:
        raise DamagedImage("it is missing") from None
    except OSError as error:
        raise DamagedImage(f"it can't be read: {error.strerror}") from None
    if not data:
        raise DamagedImage("it is empty")
    return data


def decode(data: bytes, side: int) -> Decoded:
    with explaining_damage(data):
        return _decode(data, side)


@contextmanager
def explaining_damage(data: bytes) -> Iterator[None]:
    """Turns Pillow's errors about this file into `DamagedImage` or `UnsupportedImage`."""
    ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = False, MAX_PIXELS // 2
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError:
        raise DamagedImage(
            f"it has over {MAX_PIXELS:,} pixels, like a decompression bomb"
        ) from None
    except UnidentifiedImageError:
        raise _unidentified(data) from None
    except DamagedImage:
        raise
    except Exception as error:  # Pillow's plug-ins raise all sorts.
        if re.search(r"not available|unsupported|not supported", str(error), re.IGNORECASE):
            raise UnsupportedImage from None
        cut = re.search("truncated|end of file", str(error), re.IGNORECASE)
        raise DamagedImage("it is cut short" if cut else f"it is damaged: {error}") from None


def _decode(data: bytes, side: int) -> Decoded:
    opened = Image.open(io.BytesIO(data))
    if opened.format == "PNG":
        opened.verify()  # Only this reads the checksums.
        opened = Image.open(io.BytesIO(data))
    image = _quick_jpeg(data, side) if opened.format in ("JPEG", "MPO") else None
    if image is None:
        opened.load()
        image = opened
    oddity = None
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        levels = np.nan_to_num(np.asarray(image, np.float32))
        oddity = "deep" if levels.max() > 255 else None
        image = Image.fromarray((levels.clip(0) * (255 / max(levels.max(), 1e-9))).astype(np.uint8))
    # Pillow itself turns TIFF and AVIF files upright, or reports their turn as EXIF.
    orientation: Any = opened.format != "TIFF" and opened.getexif().get(ExifTags.Base.Orientation)
    if (turn := _TURNS.get(orientation)) is not None:
        image, oddity = image.transpose(turn), oddity or "turned"
    image = image if image.mode in ("RGB", "L") else image.convert("RGB")
    return Decoded(image, oddity, opened.size, orientation in range(5, 9))


def _quick_jpeg(data: bytes, side: int) -> Image.Image | None:
    """Reads all of the coded data, but makes fewer pixels. None leaves the verdict to Pillow."""
    try:
        pixels = simplejpeg.decode_jpeg(data, "RGB", min_height=side, min_width=side, strict=True)
    except ValueError as error:
        if "premature end of jpeg file" not in str(error).lower() and _DAMAGE.search(str(error)):
            raise DamagedImage("its data is corrupt, so it loads with wrong pixels") from None
        return None
    return Image.fromarray(pixels)


def _unidentified(data: bytes) -> Exception:
    start = data[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if start.startswith((b"<!doctype", b"<html", b"<?xml", b"<head", b"<body")):
        return DamagedImage("it is a web page")
    if start.startswith(b"version https://git-lfs"):
        return DamagedImage("it is a Git LFS pointer")
    if _is_another_format(data):
        return UnsupportedImage()
    return DamagedImage("it is not an image, or its header is damaged")


def _is_another_format(data: bytes) -> bool:
    """Whether it is well-formed as far as can be told, in a variety that Pillow lacks."""
    if data[4:8] == b"ftyp":
        return data[8:11] != b"avi" or not features.check("avif")
    if data.startswith(b"\xff\xd8\xff"):  # More than 8 bits a sample.
        return (
            bool(re.search(rb"\xff[\xc1-\xc3]\x00[\x0b\x11][\x09-\x10]", data))
            and b"\xff\xd9" in data[-64:]
        )
    if data.startswith((b"II*\0", b"MM\0*")) and len(data) > 8:
        order: Literal["little", "big"] = "little" if data.startswith(b"II") else "big"
        at = int.from_bytes(data[4:8], order)
        entries = int.from_bytes(data[at : at + 2], order)
        return entries >= 8 and at + 2 + 12 * entries <= len(data)
    return data.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL "))
