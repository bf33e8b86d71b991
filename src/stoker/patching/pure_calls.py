"""Libraries' functions that decode a file, served from the cache."""

import enum
import os
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.lib.npyio import NpzFile

from stoker.cache import values
from stoker.cache.keys import key_of_bytes, key_of_file, pillow_settings
from stoker.fallback import Event
from stoker.patching.patches import Patch, by_name, here, suspended

#: Each result follows from the first argument's bytes and the other arguments alone.
IMAGE_DECODERS = (
    *("cv2.imread", "cv2.imdecode", "torchvision.io.read_image", "torchvision.io.decode_image"),
    *("torchvision.io.decode_jpeg", "torchvision.io.decode_png"),
)
OTHER_DECODERS = (
    *("skimage.io.imread", "matplotlib.pyplot.imread", "matplotlib.image.imread"),
    *("imageio.imread", "imageio.v2.imread", "imageio.v3.imread"),
    *("soundfile.read", "librosa.load", "torchaudio.load"),
    *("numpy.loadtxt", "numpy.genfromtxt", "scipy.io.loadmat", "pandas.read_csv"),
)
#: Names in the user's code that show one of them.
TELLING_NAMES = {path.rpartition(".")[2] for path in IMAGE_DECODERS + OTHER_DECODERS}
TELLING_NAMES = TELLING_NAMES - {"read", "load"} | {"librosa", "soundfile", "torchaudio"}
#: With these, a call writes to an argument, returns a reader, or may run a plug-in.
_IMPURE_KEYWORDS = {"out", "dst", "mdict", "iterator", "chunksize", "plugin"}
#: A piece of a sound is often drawn at random, and never asked for again.
_OFFSET_KEYWORDS = ("offset", "start", "frame_offset")
_RESULTS = {"ndarray", "Tensor", "DataFrame", "tuple", "dict"}
#: A result that came faster than this was only copied, and is not worth the memory.
COPYING_BYTES_A_SECOND = 2e9


def patches(namespaces: Iterable[ModuleType], names: set[str]) -> list[Patch]:
    """Some packages import a function when it is first named, so only those in use are named."""
    used = [path for path in OTHER_DECODERS if path.rpartition(".")[2] in names]
    found = by_name({path: _serving(path) for path in (*IMAGE_DECODERS, *used)}, namespaces)
    return found + ([Patch(NpzFile, "__getitem__", _member)] if "load" in names else [])


@cache
def _serving(name: str) -> Callable[..., Any]:
    return partial(_serve, name)


def _serve(name: str, decode: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    key, for_images = None, name in IMAGE_DECODERS
    is_pure = _IMPURE_KEYWORDS.isdisjoint(kwargs) and _is_setting((*args[1:], *kwargs.values()))
    if (
        args
        and is_pure
        and (for_images or not (args[1:] or any(map(kwargs.get, _OFFSET_KEYWORDS))))
    ):
        key = _key_of(args[0], takes_bytes=for_images)
    if key is None:
        return decode(*args, **kwargs)
    how = name, args[1:], kwargs, pillow_settings(), torch.get_default_dtype()
    return _once(key + repr(how).encode(), partial(decode, *args, **kwargs))


def _member(read: Callable[..., Any], archive: Any, name: Any) -> Any:
    """An array of a compressed `.npz` file."""
    key = None
    if archive.fid and type(name) is str and not archive.allow_pickle:
        key = key_of_file(os.fstat(archive.fid.fileno()))
    return _once(key and key + f"npz {name}".encode(), partial(read, archive, name))


def _once(key: bytes | None, decode: Callable[[], Any]) -> Any:
    store = here.cache
    if store is None or key is None:
        return decode()
    if (found := values.get(store, key)) is not values.MISSING:
        here.tally[Event.CACHE_HIT] += 1
        return found
    start = time.perf_counter()
    with suspended():  # One decoder may call another.
        result = decode()
    seconds = time.perf_counter() - start
    if type(result).__name__ in _RESULTS and store.has_room(1):
        parts = values.taken_apart(result)
        if sum(map(len, parts)) < seconds * COPYING_BYTES_A_SECOND:
            values.put(store, key, parts)
    return result


def _is_setting(value: Any) -> bool:
    """Whether the value's `repr` tells it from any other, and using it runs no user code."""
    if type(value) in (tuple, list):
        return all(map(_is_setting, value))
    if isinstance(value, type):
        return value in (int, float, str) or issubclass(value, np.generic)
    return value is None or isinstance(value, int | float | str | enum.Enum | np.dtype)


def _key_of(source: Any, takes_bytes: bool) -> bytes | None:
    if isinstance(source, str | os.PathLike):
        try:
            return key_of_file(os.stat(source))
        except (OSError, ValueError):
            return None
    if type(source) is torch.Tensor and source.is_cpu and source.dtype is torch.uint8:
        source = source.numpy()
    is_bytes = type(source) is np.ndarray and source.dtype == np.uint8 and source.ndim == 1
    return key_of_bytes(source) if takes_bytes and is_bytes and source.flags.c_contiguous else None
