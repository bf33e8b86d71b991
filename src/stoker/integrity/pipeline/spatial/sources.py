"""What a fetch reads: the files that it opens, and the arrays that its dataset holds for it."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import numpy as np
from PIL import Image

from stoker.inspection.code import is_user_file
from stoker.inspection.wrappers import locate
from stoker.integrity.pipeline import limits, stored
from stoker.integrity.pipeline.images import planes
from stoker.integrity.pipeline.samples import fields_of
from stoker.splits import is_image_name

#: A file's path, or the bytes of an image that is kept in a table or an archive.
Source = str | bytes
#: Readers whose files Python's audit hook doesn't see: they open them in C, or are given bytes.
_READERS = (
    ("cv2", "imread"),
    ("torchvision.io.image", "read_file"),
    ("torchvision.io", "read_file"),
    ("SimpleITK", "ReadImage"),
    ("PIL.Image", "open"),
)


@cache
def _log() -> list[Source]:
    """Starts watching. Only for a probe's child: an audit hook can't be removed."""
    log: list[Source] = []

    def note(source: Any) -> None:
        if isinstance(source, io.BytesIO):
            log.append(source.getvalue())
        elif isinstance(source, str | os.PathLike):
            log.append(os.fspath(source))

    sys.addaudithook(lambda event, arguments: note(arguments[0]) if event == "open" else None)
    for module, name in _READERS:
        if reader := getattr(sys.modules.get(module), name, None):
            setattr(sys.modules[module], name, _noting(reader, note))
    return log


def _noting(reader: Callable[..., Any], note: Callable[[Any], None]) -> Callable[..., Any]:
    @wraps(reader)
    def noting(*args: Any, **kwargs: Any) -> Any:
        note(args[0] if args else None)
        return reader(*args, **kwargs)

    return noting


def watched(fetch: Callable[[], Any]) -> tuple[Any, list[Source]]:
    """What `fetch` returns, and what it read, in order."""
    (log := _log()).clear()
    sample = fetch()
    return sample, [s for s in dict.fromkeys(log) if isinstance(s, bytes) or _is_data(s)]


def _is_data(path: str) -> bool:
    is_system = path.startswith(("/proc/", "/sys/")) or path.endswith((".py", ".pyc"))
    return not is_system and is_user_file(path) and os.path.isfile(path)


def held_for(dataset: Any, key: Any) -> list[Any]:
    """The file names and arrays in the sample's own row of what the dataset holds."""
    with suppress(TypeError, LookupError):
        leaf, row = locate(dataset, key)
        return [
            value
            for column in stored.columns_of(leaf).values()
            for value in fields_of(column[row]).values()
            if (_names_file(value) if isinstance(value, str) else planes(value) is not None)
        ]
    return []


def _names_file(text: str) -> bool:
    """Perhaps without its folder."""
    return is_image_name(text) or os.path.isfile(text)


def decoded(sources: list[Any]) -> Iterator[np.ndarray]:
    """Each source that can be read as an image or a volume, as `planes` gives it."""
    for source in sources[: limits.MAX_SOURCES]:
        with suppress(Exception):  # Any file may be here, and decoders raise many errors.
            if (array := planes(_read(source))) is not None:
                yield array


def opened(source: Any) -> Image.Image | None:
    """Not yet decoded. None unless Pillow knows its format."""
    # ultralytics replaces Image.open with one that tries to install a decoder when it fails.
    if isinstance(source, str) and not is_image_name(source):
        return None
    with suppress(Exception):
        return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
    return None


def _read(source: Any) -> Any:
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, str) and os.path.getsize(source) > limits.SOURCE_BYTES:
        return None
    if isinstance(source, str) and source.lower().endswith(".npy"):
        return np.load(source)
    if isinstance(source, str) and source.lower().endswith((".nii", ".nii.gz")):
        return np.asarray(sys.modules["nibabel"].load(source).dataobj)
    image = opened(source)
    # A JPEG holds no exact classes, and of a stack of pages Pillow gives only the first.
    is_whole = image and image.format != "JPEG" and getattr(image, "n_frames", 1) == 1
    return np.asarray(image) if is_whole else None
