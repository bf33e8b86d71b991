"""Stands in for the functions by which common libraries open a path in native code."""

import os
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from stoker.after_import import after_import
from stoker.overlay import real
from stoker.overlay.files import OverlayFiles
from stoker.overlay.replacing import (
    Function,
    argument,
    function_for,
    is_path,
    replace,
    translating,
    with_argument,
)
from stoker.overlay.stand_ins import for_mode

#: Datasets often open their data for writing, and only read it. A larger file is not copied.
MAX_COPIED_BYTES = 10**9


def install(files: OverlayFiles) -> None:
    def reads(position: int, keyword: str) -> Function:
        return translating(position, keyword, files.for_reading)

    def writes(position: int, keyword: str) -> Function:
        return translating(position, keyword, files.for_writing)

    libraries: dict[str, dict[str, Function]] = {
        "torch": {
            "save": writes(1, "f"),
            "load": reads(0, "f"),
            "_C.ScriptFunction.save": writes(1, "filename"),
            "_C.ScriptModule.save": writes(1, "filename"),
            "jit.load": reads(0, "f"),
        },
        "torchvision.io.image": {
            "read_file": reads(0, "path"),
            "write_file": writes(0, "filename"),
        },
        "cv2": {"imread": reads(0, "filename"), "imwrite": writes(0, "filename")},
        "safetensors": {"serialize_file": writes(1, "filename")},
        "safetensors.numpy": {"load_file": reads(0, "filename")},
        "safetensors.torch": {"load_file": reads(0, "filename")},
        "pyarrow": {
            "OSFile": partial(_by_mode, files),
            "memory_map": partial(_by_mode, files),
            "output_stream": writes(0, "source"),
            "RecordBatchFileWriter.__init__": writes(1, "sink"),
            "RecordBatchStreamWriter.__init__": writes(1, "sink"),
        },
        "pyarrow.csv": {"write_csv": writes(1, "output_file")},
        "pyarrow.parquet": {
            "ParquetWriter.__init__": writes(1, "where"),
            "ParquetFile.__init__": reads(1, "source"),
            "read_table": reads(0, "source"),
        },
        "pyarrow.feather": {"write_feather": writes(1, "dest"), "read_table": reads(0, "source")},
        "numpy": {"memmap.__new__": partial(_memmap, files)},
        "h5py": {"File.__init__": partial(_hdf5, files, 1, "name")},
        "tables": {"open_file": partial(_hdf5, files, 0, "filename")},
        "sqlite3": {"connect": partial(_sqlite, files)},
        "_winapi": {"CopyFile2": writes(1, "new_file_name")},
    }
    for name, handlers in libraries.items():
        after_import(name, partial(_stand_in, handlers))


def _stand_in(handlers: dict[str, Function], module: ModuleType) -> None:
    functions = {}
    for path, handler in handlers.items():
        owner: Any = None
        original: Any = module
        for name in path.split("."):
            owner, original = original, getattr(original, name, None)
        if original and isinstance(owner, type):
            setattr(owner, name, function_for(original, handler))
        elif original:
            functions[original] = handler
    if functions:
        replace(functions)


def _is_too_large(files: OverlayFiles, path: Any) -> bool:
    place = files.paths.find(path)
    return files.is_protected(place) and real.stat(place.actual or path).st_size > MAX_COPIED_BYTES


def _by_mode(
    files: OverlayFiles,
    original: Function,
    /,
    path: Any,
    mode: str = "r",
    *args: Any,
    **kwargs: Any,
) -> Any:
    return original(for_mode(files, path, mode) if is_path(path) else path, mode, *args, **kwargs)


def _memmap(files: OverlayFiles, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    path, mode = argument(args, kwargs, 1, "filename"), argument(args, kwargs, 3, "mode")
    if is_path(path) and mode in (None, "r+", "readwrite") and _is_too_large(files, path):
        import psutil

        # The system refuses a copy-on-write map that could not fit in memory.
        fits = os.path.getsize(path) < psutil.virtual_memory().total
        args, kwargs = with_argument(args, kwargs, 3, "mode", "c" if fits else "r")
    return original(*args, **kwargs)


def _hdf5(
    files: OverlayFiles,
    position: int,
    keyword: str,
    original: Function,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if is_path(path := argument(args, kwargs, position, keyword)):
        mode = argument(args, kwargs, position + 1, "mode") or "r"
        if mode in ("a", "r+") and _is_too_large(files, path):
            args, kwargs = with_argument(args, kwargs, position + 1, "mode", mode := "r")
        path = for_mode(files, path, mode.replace("w-", "x"))
        args, kwargs = with_argument(args, kwargs, position, keyword, path)
    return original(*args, **kwargs)


def _sqlite(
    files: OverlayFiles, original: Function, /, database: Any, *args: Any, **kwargs: Any
) -> Any:
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    path, query = os.fsdecode(database), ""
    if kwargs.get("uri") and path.startswith("file:"):
        path, query = url2pathname(urlsplit(path).path), urlsplit(path).query
    if path in ("", ":memory:") or "mode=memory" in query:
        return original(database, *args, **kwargs)
    if "mode=ro" in query or "immutable=1" in query or _is_too_large(files, path):
        actual, query = files.for_reading(path), f"{query}&mode=ro".lstrip("&")
    else:
        before, actual = files.paths.find(path), for_mode(files, path, "a")
        if files.is_protected(before) and real.exists(log := f"{before.actual}-wal"):
            Path(f"{actual}-wal").write_bytes(Path(log).read_bytes())  # Its latest rows.
    uri = f"{Path(actual).absolute().as_uri()}?{query}"
    return original(uri, *args, **kwargs | {"uri": True})
