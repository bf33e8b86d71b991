"""A sample's image on its way from a file or an array, through Pillow, into a transform."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.columns.guards import Guards
from stoker.columns.values import PATHS, Dense, Items, Varying, as_numpy, within
from stoker.fallback import NotKnown
from stoker.reading import Reader
from stoker.resources import Resources


class ReaderFailed(Exception):
    """Stoker's own image code failed, and not the first sample."""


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
        raise NotKnown("its images are not uint8 arrays, grey or RGB")
    return Picture((obj,), obj, found)


def _mode_of(value: Any) -> str | None:
    if _channels_of(value) is None or not isinstance(value.example, np.ndarray):
        return None
    return "L" if value.example.ndim == 2 else "RGB" if value.example.shape[2] == 3 else None


def _channels_of(value: Any) -> int | None:
    """If the value is each sample's image, as a uint8 array or tensor."""
    if not isinstance(value, Dense) or 0 in value.example.shape:
        return None
    example, channels = value.example, None
    if type(example) is torch.Tensor:
        if example.dtype is torch.uint8 and example.is_cpu and example.ndim == 3:
            channels = len(example)
    elif example.dtype == np.uint8 and example.ndim in (2, 3):
        channels = (*example.shape, 1)[2]
    return channels if channels in (1, 3) else None


def convert(image: Any, mode: Any) -> Picture:
    if type(mode) is str and mode in ("RGB", "L"):
        if isinstance(image, Opened) and image.is_image and not image.closed:
            return Picture((image,), image.path, mode)
        if isinstance(image, Picture) and image.mode == mode:
            return Picture((image,), image.source, mode)
    raise NotKnown("it converts an image in a way that stoker doesn't know")


def is_image(value: Any) -> bool:
    return isinstance(value, Picture | Opened) or _channels_of(value) is not None


def transformed(image: Any, transform: Any, resources: Resources, guards: Guards) -> Transformed:
    if not resources.renders:
        return Transformed((image,), list, draws=True, notes=())
    source = image.path if isinstance(image, Opened) else getattr(image, "source", image)
    reader_of = _file_reader if isinstance(source, Items) else _array_reader
    try:
        reader, read = reader_of(image, source, transform, resources)
    except NotKnown:
        raise
    except Exception as error:
        raise ReaderFailed(f"{type(error).__name__}: {error}") from error
    guards.equal(reader.is_current)
    return Transformed((image,), read, reader.draws, tuple(reader.notes))


def _file_reader(image: Any, paths: Items, transform: Any, resources: Resources) -> Any:
    # Imported late, here and below, so that datasets without images never load the compiler.
    from stoker.loader.planning.images import file_reader

    converts = isinstance(image, Picture)
    if not converts and (image.closed or not image.is_image):
        raise NotKnown("it transforms something other than an open image")
    mode = image.mode if converts else _mode_of_file(paths.example)
    reader = file_reader(
        lambda rows: list(map(os.fspath, paths.read(rows))), mode, transform, resources, converts
    )
    return reader, reader


def _mode_of_file(path: Any) -> str:
    try:
        with Image.open(path) as image:
            return image.mode
    except Exception as error:  # The ordinary way raises it again.
        raise NotKnown(f"opening its first image raises {type(error).__name__}") from error


def _array_reader(image: Any, source: Any, transform: Any, resources: Resources) -> Any:
    from stoker.loader.planning.images import array_reader, gathered_reader

    in_torch, table = type(source.example) is torch.Tensor, source.table
    container = "pil" if source is not image else "tensor" if in_torch else "array"

    def interleaved(stack: Any) -> Any:
        stack = stack.transpose(0, 2, 3, 1) if in_torch else stack
        return stack[..., 0] if stack.shape[3:] == (1,) else stack

    if type(table) is np.ndarray:
        reader = array_reader(interleaved(table), transform, resources, container)
        return reader, lambda rows: reader(within(source.at.read(rows), len(table)))
    reader = gathered_reader(
        lambda rows: np.ascontiguousarray(interleaved(as_numpy(source.read(rows)))),
        _channels_of(source) or 1,
        transform,
        resources,
        container,
    )
    return reader, reader


#: By `origin`, so that a patched function is not taken for the real one.
FUNCTIONS: dict[str | None, Any] = {
    "PIL.Image.open": open_image,
    "PIL.Image.fromarray": from_array,
    "torchvision.utils._Image_fromarray": from_array,
}
