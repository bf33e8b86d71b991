"""Makes a sample's images smaller, with the masks, boxes and points that go with them."""

import io
import re
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.errors import StokerError, require
from stoker.storage.samples import fields
from stoker.storage.samples.fields import Size
from stoker.storage.samples.images import PNG_MODES, EncodedImage, encode

JPEG_QUALITY = 95
#: Modes that hold labels, between which nothing may be interpolated.
_LABEL_MODES = ("1", "P", "I", "I;16")
_MASK_NAME = re.compile(r"mask(?!ed)|seg|label|annot|semantic|instance|panoptic", re.IGNORECASE)
#: A photo has more grey levels or colours, and fewer pixels that equal their neighbour.
_MASK_GREYS, _MASK_COLOURS, _MASK_FLAT_SHARE = 32, 256, 0.8


@dataclass(frozen=True)
class Shrink:
    max_side: int
    #: The user's assurance that no field depends on the size of an image.
    images_only: bool = False

    def fitted(self, size: Size) -> Size:
        scale = min(1, self.max_side / max(size))
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


class Shrinker:
    """For one sample. Raises if shrinking its images could make another field wrong."""

    def __init__(self, sample: Any, shrink: Shrink) -> None:
        self._shrink, found = shrink, list(fields.of(sample))
        self._images = [
            field for field in found if isinstance(field.value, EncodedImage | Image.Image)
        ]
        sizes = {_opened(field.value).size for field in self._images}
        self._is_needed = any(shrink.fitted(size) != size for size in sizes)
        if not self._is_needed or shrink.images_only:
            return
        if any(_are_to_scale(a, b) for a, b in combinations(sizes, 2)):
            raise StokerError(
                "its images have one shape at different sizes, and max_side would change the ratio "
                "between them. Resize them in the dataset, or give --images-only (images_only=True)"
            )
        if doubtful := fields.first_in_pixels(found, sizes):
            raise StokerError(
                f"{doubtful.name} may be in pixels, which max_side can't scale. Return tv_tensors' "
                "BoundingBoxes, KeyPoints or Mask, or if it does not depend on the image's size "
                "give --images-only (images_only=True)"
            )

    def annotation(self, value: Any) -> Any:
        """A torchvision mask, boxes or points at the new size. Any other value as it is."""
        size = fields.canvas_of(value) if self._is_needed else None
        if size is None or self._shrink.fitted(size) == size:
            return value
        width, height = self._shrink.fitted(size)
        if type(value).__name__ != "Mask":
            functional = require("torchvision.transforms.v2.functional", "vision")
            return functional.resize(value, [height, width])
        # Pixel centres, as in Pillow. torchvision's own resize shifts a mask by half a pixel.
        rows, columns = (
            (2 * torch.arange(new) + 1) * old // (2 * new)
            for old, new in ((size[1], height), (size[0], width))
        )
        return type(value)(value[..., rows[:, None], columns])

    def image(self, given: Any, value: EncodedImage | Image.Image) -> EncodedImage | Image.Image:
        """`value` is the sample's image `given`, or the file that it came from."""
        opened = _opened(value)
        if (size := self._shrink.fitted(opened.size)) == opened.size:
            return value
        image = opened if opened.mode == value.mode else opened.convert(value.mode)
        is_jpeg = isinstance(value, EncodedImage) and value.suffix == "jpg"
        is_mask = self._is_mask(given, image, is_jpeg)
        image = image.resize(size, Image.Resampling["NEAREST" if is_mask else "BICUBIC"])
        if not isinstance(value, EncodedImage):
            return image
        exif: dict[str, Any] = {"exif": tags} if (tags := opened.getexif()) else {}
        if is_jpeg and not is_mask and image.mode in ("L", "RGB", "CMYK"):
            return encode(image, "JPEG", quality=JPEG_QUALITY, **exif)
        return encode(image, **exif) if image.mode in PNG_MODES else image

    def _is_mask(self, given: Any, image: Image.Image, is_jpeg: bool) -> bool:
        keys = (field.key for field in self._images if field.value is given)
        if image.mode in _LABEL_MODES or any(map(_MASK_NAME.search, keys)):
            return True
        if len(self._images) < 2:
            return False
        is_grey = len(image.getbands()) == 1
        if is_grey and not is_jpeg and given is not self._images[0].value:
            return True
        if image.getcolors(_MASK_GREYS if is_grey else _MASK_COLOURS):
            return True
        pixels = np.atleast_3d(np.asarray(image))
        repeats = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
        return not is_jpeg and repeats.sum() >= _MASK_FLAT_SHARE * repeats.size


def _opened(value: EncodedImage | Image.Image) -> Image.Image:
    return Image.open(io.BytesIO(value.data)) if isinstance(value, EncodedImage) else value


def _are_to_scale(a: Size, b: Size) -> bool:
    """To within a pixel, as the two images of a super-resolution pair are."""
    return abs(a[0] * b[1] - a[1] * b[0]) < max(*a, *b)
