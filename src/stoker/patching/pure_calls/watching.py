"""Wrappers that are in place while a pure function of the user's runs, and note what no audit hook
shows: files that are opened in native code or only asked after, and generators with no seed.
"""

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any

from stoker.patching.pure_calls import opened_files
from stoker.patching.pure_calls.user_code import unwrapped

#: A module or a class, and a name in it.
Place = tuple[Any, str]
Note = Callable[[list[Any]], None]

#: Where a library has a class that all its readers use, that is the one to watch.
_READERS = """cv2:imread cv2:imreadmulti av:open decord:VideoReader.__init__ h5py:File.__init__
soundfile:SoundFile.__init__ SimpleITK:ImageFileReader.SetFileName rasterio:open
torchvision.io.image:read_file torchvision.io:read_file torchvision.io:decode_image
torchcodec.decoders:AudioDecoder.__init__ torchcodec.decoders:VideoDecoder.__init__
pyarrow.parquet:read_table pyarrow.parquet:ParquetFile.__init__ safetensors.torch:load_file
safetensors.numpy:load_file os.path:getsize os.path:getmtime"""
_TESTS = """os.path:exists os.path:isfile os.path:isdir pathlib:Path.exists pathlib:Path.is_file
pathlib:Path.is_dir"""


def _note_seed(seeds: list[Any]) -> None:
    if all(seed is None for seed in seeds):
        for opened in opened_files.running():
            opened.has_unseeded_generator = True


_WATCHED: dict[str, Note] = {
    **dict.fromkeys(_READERS.split(), opened_files.note),
    **dict.fromkeys(_TESTS.split(), lambda given: opened_files.note(given, is_read=False)),
    "numpy.random:default_rng": _note_seed,
    "random:Random.seed": lambda given: _note_seed(given[1:2]),
}
_lock = threading.Lock()
_users: Counter[Place] = Counter()
_swapped: dict[Place, tuple[Any, Any]] = {}


@contextmanager
def watching(aliases: Iterable[Place]) -> Iterator[opened_files.Opened]:
    """`aliases` are the globals under which the user's code may know these functions."""
    places = _places(aliases)
    with _lock:
        for place, note in places.items():
            if not _users[place]:
                original = getattr(*place)
                _swapped[place] = original, _noting(original, note)
                setattr(*place, _swapped[place][1])
            _users[place] += 1
    try:
        with opened_files.noting() as opened:
            yield opened
    finally:
        with _lock:
            for place in places:
                _release(place)


def _release(place: Place) -> None:
    _users[place] -= 1
    if not _users[place]:
        original, wrapper = _swapped.pop(place)
        if getattr(*place, None) is wrapper:
            setattr(*place, original)


def _places(aliases: Iterable[Place]) -> dict[Place, Note]:
    places: dict[Place, Note] = {}
    for path, note in _WATCHED.items():
        home, _, name = path.partition(":")
        if owner := sys.modules.get(home):
            kind, _, name = name.rpartition(".")
            owner = vars(owner).get(kind) if kind else owner
            if name in getattr(owner, "__dict__", ()):
                places[owner, name] = note
    notes = {id(unwrapped(getattr(*place))): note for place, note in places.items()}
    found = {place: notes.get(id(unwrapped(getattr(*place, None)))) for place in aliases}
    return places | {place: note for place, note in found.items() if note}


@lru_cache(maxsize=128)
def _noting(original: Callable[..., Any], note: Note) -> Callable[..., Any]:
    is_imread = getattr(original, "__name__", "") == "imread"

    @wraps(original)
    def noting(*args: Any, **kwargs: Any) -> Any:
        note([*args, *kwargs.values()])
        result = None
        try:
            result = original(*args, **kwargs)
        finally:
            opened_files.note_failure(result is None and is_imread)
        return result

    return noting


def _new_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)
