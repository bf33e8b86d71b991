"""What a library's frame does, and what helps where it is slow: as its adapter says.

The standard library has no adapters, so the little that matters of it is here.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from stoker.adapters import Adapter, Role, adapter_for
from stoker.inspection.code import library_path
from stoker.record.frames import SavedFrame

_DECOMPRESSORS = re.compile(r"gzip|lzma|bz2")
_PROCESS_POOLS = re.compile(r"multiprocessing/|subprocess|concurrent/futures/process|joblib/")


class Decoder(NamedTuple):
    library: str
    #: Whether stoker's loader would serve this call from its cache.
    is_cached: bool


def path_of(frame: SavedFrame) -> str:
    """As `PIL/Image.py`. Empty for the user's own code."""
    return library_path(frame.file) or ""


def library_of(frame: SavedFrame) -> str:
    """The import name, as `PIL`. Empty for the user's own code."""
    return path_of(frame).partition("/")[0].removesuffix(".py")


def adapter_of(frame: SavedFrame) -> Adapter:
    """One that says nothing, if the frame's library has none."""
    return adapter_for(library_of(frame)) or Adapter()


@cache
def role_of(frame: SavedFrame) -> Role | None:
    adapter, path = adapter_of(frame), path_of(frame)
    if frame.function in adapter.openers:
        return "decode"
    if role := adapter.role_of(path):
        return role
    if _DECOMPRESSORS.match(path):
        return "read"
    # Where no adapter says otherwise, a library's `transforms` folder holds transforms.
    return "transform" if path.split("/")[1:2] == ["transforms"] else None


def is_process_pool(frame: SavedFrame) -> bool:
    return bool(_PROCESS_POOLS.match(path_of(frame)))


def decoder_of(frame: SavedFrame, stack: Iterable[SavedFrame]) -> Decoder:
    """For the frame that decodes. A cached call around it, even another library's, covers it."""
    adapter = adapter_of(frame)
    caches_all = adapter.caches and not adapter.pure_calls
    is_covered = any(_is_pure_call(adapter_of(each), each.function) for each in stack)
    return Decoder(library_of(frame), caches_all or is_covered)


def native_decoder_in(source: str, libraries: Iterable[str]) -> Decoder | None:
    """A call of one of these libraries' decoders that have no frame, on this line of source."""
    for adapter in _adapters(libraries):
        for name in adapter.native_decoders:
            if re.search(rf"\b{re.escape(name)}\(", source):
                return Decoder(adapter.library, _is_pure_call(adapter, name))
    return None


def advice(kind: str, library: str) -> str | None:
    """What helps where this library causes this kind of finding."""
    adapter = adapter_for(library)
    return adapter.advice.get(kind) if adapter else None


def _adapters(libraries: Iterable[str]) -> Iterator[Adapter]:
    return filter(None, map(adapter_for, libraries))


def _is_pure_call(adapter: Adapter, function: str) -> bool:
    name = function.rpartition("<locals>.")[2]
    return adapter.caches and any(call.path.endswith(f".{name}") for call in adapter.pure_calls)
