"""Stands in for Python's own file functions. pathlib, shutil, logging and the rest call these."""

import builtins
import genericpath
import glob
import io
import os
from functools import partial
from typing import Any

from stoker.overlay import listing
from stoker.overlay.files import OverlayFiles
from stoker.overlay.replacing import Function, is_path, replace, stand_in_for, translating

_READERS = ("stat", "chdir", "statvfs", "getxattr", "listxattr")
#: On an old file these do nothing. A copy of each file would be too much for `chmod -R`.
_METADATA = ("chmod", "chown", "chflags", "utime", "setxattr", "removexattr")
_LINK_METADATA = ("lchmod", "lchown", "lchflags")


def install(files: OverlayFiles) -> None:
    on_link = translating(0, "path", partial(files.for_reading, follow=False))
    by_name: dict[str, Function] = {
        **dict.fromkeys(_READERS, partial(_read, files)),
        **dict.fromkeys(_METADATA, partial(_set_metadata, files, True)),
        **dict.fromkeys(_LINK_METADATA, partial(_set_metadata, files, False)),
        **dict.fromkeys(("lstat", "readlink"), on_link),
        **dict.fromkeys(("mkfifo", "mknod"), translating(0, "path", files.for_creating)),
        **dict.fromkeys(("remove", "unlink"), partial(_remove, files, False)),
        **dict.fromkeys(("rename", "replace"), partial(_rename, files)),
        "access": partial(_access, files),
        "getcwd": lambda original: files.paths.as_seen(original()),
        "link": partial(_link, files),
        "listdir": partial(listing.listdir, files),
        "mkdir": partial(_mkdir, files),
        "open": partial(_open_descriptor, files),
        "rmdir": partial(_remove, files, True),
        "scandir": partial(listing.scandir, files),
        "symlink": translating(1, "dst", files.for_creating),
        "truncate": translating(0, "path", files.for_updating),
    }
    handlers = {getattr(os, name): each for name, each in by_name.items() if hasattr(os, name)}
    replace(handlers | {builtins.open: partial(_open, files)})
    io.FileIO = stand_in_for(io.FileIO, partial(_open, files))  # type: ignore[misc, assignment]
    for name in ("exists", "lexists", "isdir", "isfile", "islink"):  # On Windows they are in C.
        setattr(os.path, name, getattr(genericpath, name, getattr(os.path, name)))
    if "lstat" in vars(globber := getattr(glob, "_StringGlobber", object)):  # Python 3.13.
        globber.lstat, globber.scandir = os.lstat, os.scandir  # type: ignore[union-attr]


def for_mode(files: OverlayFiles, path: Any, mode: str) -> Any:
    """`mode` is as for `open`."""
    if "x" in mode:
        return files.for_creating(path)
    if "w" in mode or "a" in mode:
        return files.for_writing(path, truncates="w" in mode)
    return files.for_updating(path) if "+" in mode else files.for_reading(path)


def _open(
    files: OverlayFiles,
    original: Function,
    /,
    file: Any,
    mode: str = "r",
    *args: Any,
    **kwargs: Any,
) -> Any:
    if is_path(file) and not kwargs.get("opener"):  # An opener calls `os.open` itself.
        file = for_mode(files, file, mode)
    return original(file, mode, *args, **kwargs)


def _open_descriptor(
    files: OverlayFiles, original: Function, path: Any, flags: int, *args: Any, **kwargs: Any
) -> int:
    dir_fd = kwargs.get("dir_fd")
    if flags & os.O_CREAT and flags & os.O_EXCL:
        path = files.for_creating(path, dir_fd)
    elif flags & os.O_CREAT:
        path = files.for_writing(path, dir_fd, truncates=bool(flags & os.O_TRUNC))
    elif flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC):
        path = files.for_updating(path, dir_fd)
    else:
        path = files.for_reading(path, dir_fd, follow=not flags & getattr(os, "O_NOFOLLOW", 0))
    return original(path, flags, *args, **kwargs)


def _read(
    files: OverlayFiles, original: Function, path: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if is_path(path):
        path = files.for_reading(path, kwargs.get("dir_fd"), kwargs.get("follow_symlinks", True))
    return original(path, *args, **kwargs)


def _access(files: OverlayFiles, *args: Any, **kwargs: Any) -> bool:
    try:
        return _read(files, *args, **kwargs)
    except OSError:
        return False


def _set_metadata(
    files: OverlayFiles, follow: bool, original: Function, path: Any, *args: Any, **kwargs: Any
) -> None:
    if is_path(path):
        where = path, kwargs.get("dir_fd"), kwargs.get("follow_symlinks", follow)
        if files.is_protected(files.paths.find(*where)):
            return
        path = files.for_reading(*where)
    original(path, *args, **kwargs)


def _mkdir(files: OverlayFiles, original: Function, path: Any, *args: Any, **kwargs: Any) -> None:
    if not files.restore_folder(path, kwargs.get("dir_fd")):
        original(files.for_creating(path, kwargs.get("dir_fd")), *args, **kwargs)


def _remove(
    files: OverlayFiles,
    is_folder: bool,
    original: Function,
    path: Any,
    *,
    dir_fd: int | None = None,
) -> None:
    files.remove(path, dir_fd, is_folder)


def _rename(files: OverlayFiles, original: Function, src: Any, dst: Any, **kwargs: Any) -> None:
    source = files.paths.find(src, kwargs.get("src_dir_fd"), follow=False)
    files.rename(source, files.paths.find(dst, kwargs.get("dst_dir_fd"), follow=False), original)


def _link(files: OverlayFiles, original: Function, src: Any, dst: Any, **kwargs: Any) -> None:
    src = files.for_reading(src, kwargs.get("src_dir_fd"), kwargs.get("follow_symlinks", True))
    original(src, files.for_creating(dst, kwargs.get("dst_dir_fd")), **kwargs)
