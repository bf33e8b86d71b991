"""A sample's image on its way from a file or an array, through Pillow, into a transform."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stoker.loader.plan import NotKnown, Reader, Resources
from stoker.loader.rows.columns import PATHS, Dense, Items, Varying, within


@dataclass(frozen=True, eq=False)
class Opened(Varying):
    """An open file, or an image whose pixels have not been read yet."""

    path: Items
    is_image: bool
    #: Not empty once a `with` block has closed the file. An image shares its file's list.
    closed: list[bool] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Picture(Varying):
    """A Pillow image of a known mode."""

    source: Items | Dense
    mode: str


@dataclass(frozen=True, eq=False)
class Transformed(Varying):
    read: Reader
    draws: bool
    notes: tuple[str, ...]


def open_file(file: Any, mode: Any = "r") -> Opened:
    if type(mode) is not str or mode != "rb":
        raise NotKnown("it opens a file that is not an image")
    return Opened((file,), _path(file), is_image=False)


def open_image(fp: Any) -> Opened:
    if isinstance(fp, Opened) and not fp.is_image:
        return Opened((fp,), fp.path, is_image=True, closed=fp.closed)
    return Opened((fp,), _path(fp), is_image=True)


def _path(value: Any) -> Items:
    if not isinstance(value, Items) or type(value.example) not in PATHS:
        raise NotKnown("it opens something other than each sample's path")
    return value


def from_array(obj: Any, mode: Any = None) -> Picture:
    found = _mode_of(obj)
    if found is None or (mode is not None and mode != found):
        raise NotKnown("its images are not rows of one uint8 array, grey or RGB")
    return Picture((obj,), obj, found)


def _mode_of(value: Any) -> str | None:
    if not isinstance(value, Dense) or type(value.table) is not np.ndarray:
        return None
    if not isinstance(value.example, np.ndarray) or value.table.dtype != np.uint8:
        return None
    return "L" if value.table.ndim == 3 else "RGB" if value.table.shape[3:] == (3,) else None


def convert(image: Any, mode: Any) -> Picture:
    if type(mode) is str and mode in ("RGB", "L"):
        if isinstance(image, Opened) and image.is_image and not image.closed:
            return Picture((image,), image.path, mode)
        if isinstance(image, Picture) and image.mode == mode:
            return Picture((image,), image.source, mode)
    raise NotKnown("it converts an image in a way that stoker doesn't know")


def is_image(value: Any) -> bool:
    return isinstance(value, Picture | Opened) or _mode_of(value) is not None


def transformed(image: Any, transform: Any, resources: Resources) -> Transformed:
    # Imported late, so that datasets without images never load the compiler.
    from stoker.loader.images.readers import array_reader, file_reader

    if isinstance(image, Opened):
        raise NotKnown('its images keep the mode of each file, with no .convert("RGB")')
    read: Reader
    source: Any = image.source if isinstance(image, Picture) else image
    if isinstance(source, Items):
        reader = read = file_reader(
            lambda rows: list(map(os.fspath, source.read(rows))), image.mode, transform, resources
        )
    else:
        reader = array_reader(source.table, transform, resources, as_pil=source is not image)

        def read(rows: Any, generator: Any) -> Any:
            return reader(within(source.at.read(rows), len(source.table)), generator)

    return Transformed((image,), read, reader.draws, tuple(getattr(reader, "notes", ())))


#: By `origin`, so that a patched function is not taken for the real one.
FUNCTIONS: dict[str | None, Any] = {
    "PIL.Image.open": open_image,
    "PIL.Image.fromarray": from_array,
    "torchvision.utils._Image_fromarray": from_array,
}
