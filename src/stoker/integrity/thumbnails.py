"""Thumbnails for the report, as data URLs."""

import base64
import io

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

SIDE = 128
MAX_BOXES = 200
BOX_COLOUR, WRONG_BOX_COLOUR = (0, 255, 90), (255, 30, 30)
MASK_OPACITY = 0.5
_MASK_COLOURS = np.array(
    [
        (0, 114, 255),
        (255, 200, 0),
        (255, 0, 200),
        (0, 220, 120),
        (255, 110, 0),
        (0, 230, 230),
        (150, 60, 255),
    ],
    np.uint8,
)


def encoded(image: Image.Image) -> str:
    image = image.convert("RGB")
    image.thumbnail((SIDE, SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def annotated(
    image: Image.Image,
    boxes: ArrayLike = (),
    wrong: ArrayLike = False,
    mask: ArrayLike | None = None,
    size: tuple[int, int] | None = None,
) -> Image.Image:
    """A thumbnail with targets drawn on it.

    Args:
        boxes: Rows of x1, y1, x2, y2 in pixels. What passes the edge is drawn along the edge.
        wrong: Which of them to draw in red.
        mask: A class for each pixel, at any size. Class 0 is left clear.
        size: The width and height that the boxes refer to, if `image` has been reduced.
    """
    scale = SIDE / max(image.size)
    shape = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    small = image.convert("RGB").resize(shape, Image.Resampling.BILINEAR)
    if mask is not None:
        small = _tinted(small, np.asarray(mask))
    points = np.nan_to_num(np.asarray(boxes, np.float64).reshape(-1, 2, 2))
    points = np.sort(points.clip(0, size or image.size), axis=1) / (size or image.size)
    flags, draw = np.broadcast_to(wrong, len(points)), ImageDraw.Draw(small)
    for number in np.argsort(flags, kind="stable")[-MAX_BOXES:]:
        box = (points[number] * np.subtract(shape, 1)).round().ravel().tolist()
        # A dark rim keeps the line visible on leaves and petals of its own colour.
        draw.rectangle([box[0] - 1, box[1] - 1, box[2] + 1, box[3] + 1], outline="black")
        draw.rectangle(box, outline=WRONG_BOX_COLOUR if flags[number] else BOX_COLOUR)
    return small


def _tinted(image: Image.Image, mask: np.ndarray) -> Image.Image:
    rows, columns = (
        np.arange(side) * own // side
        for side, own in zip(image.size[::-1], mask.shape, strict=True)
    )
    classes = np.nan_to_num(mask[np.ix_(rows, columns)]).round().astype(np.int64)
    colours = Image.fromarray(_MASK_COLOURS[(classes - 1) % len(_MASK_COLOURS)])
    opacity = Image.fromarray(((classes != 0) * 255 * MASK_OPACITY).astype(np.uint8))
    return Image.composite(colours, image, opacity)
