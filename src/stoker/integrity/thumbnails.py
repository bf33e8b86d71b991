"""Thumbnails for the report, as data URLs."""

import base64
import io

from PIL import Image

SIDE = 128


def encoded(image: Image.Image) -> str:
    image = image.convert("RGB")
    image.thumbnail((SIDE, SIDE))
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
