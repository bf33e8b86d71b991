"""tifffile."""

import os
import re
from typing import Any

from stoker.adapters.base import Adapter, PureCall

#: In OME-TIFF and NDTiff, one file can stand for a series whose other planes are in other files.
_SERIES = re.compile(r"\.ome\.|ndtiff", re.IGNORECASE)


def is_whole_image(path: Any = None, /, *others: Any, **options: Any) -> bool:
    """Whether a reader that is given this path reads no other file."""
    return not (isinstance(path, str | os.PathLike) and _SERIES.search(str(path)))


class Tifffile(Adapter):
    pure_calls = (
        PureCall(
            "tifffile.imread",
            unless=("out", "aszarr", "selection", "imread", "container"),
            when=is_whole_image,
        ),
    )
    roles = {"decode": ""}


ADAPTER = Tifffile
