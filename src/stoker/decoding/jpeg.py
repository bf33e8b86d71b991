"""Decodes JPEGs with the very libjpeg-turbo that Pillow uses, and only the part that is kept.

Note [A partial decode hides nothing]. A file is taken only if it has one scan, with no marker in it
but restarts, followed by the end marker. In such a file libjpeg has nothing left to refuse once it
has started. Any other file, and any that draws an error or a warning, goes to Pillow.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding
from numpy.typing import NDArray
from PIL import Image, features

from stoker.transforms import launch
from stoker.transforms.kernels.native import (
    INT,
    POINTER,
    VOID,
    Routine,
    bytes_at,
    c_function,
    helper,
    int32s_at,
    int64s_at,
    memchr,
    setjmp,
)
from stoker.transforms.kernels.picture import JOB, JPEG, WORK, replace, scratch, task

#: sizeof(jpeg_decompress_struct) for each ABI version. libjpeg refuses a wrong pair.
_STRUCT_SIZES = {62: 632, 80: 656}
#: Its first fields, which all versions share: as int64s, and then as int32s.
_ERROR_MANAGER, _SOURCE_MANAGER = 0, 5
_WIDTH, _HEIGHT, _COMPONENTS, _OUT_COLOUR_SPACE = 12, 13, 14, 16
_GREY, _RGB = 1, 2
#: The handlers in jpeg_error_mgr that end the process, and that print a warning.
_ERROR_EXIT, _OUTPUT_MESSAGE = 0, 2
#: What follows that struct in the work buffer.
_ERRORS_AT, _JUMP_AT, _LOCALS_AT, _WORK_BYTES = 1024, 2048, 3072, 4096
#: Colour is smoothed across neighbours, so the edge of a part differs from the same place in the
#: whole. This many more columns are decoded on each side.
_MARGIN = 6

_NAMES: list[str] = []


def _declare(name: str, result: Any, *parameters: Any) -> Any:
    _NAMES.append(f"jpeg_{name}")
    return c_function(f"stoker_jpeg_{name}", result, *parameters)


_std_error = _declare("std_error", POINTER, POINTER)
_create = _declare("CreateDecompress", VOID, POINTER, INT, POINTER)
_mem_src = _declare("mem_src", VOID, POINTER, POINTER, POINTER)
_read_header = _declare("read_header", INT, POINTER, INT)
_has_multiple_scans = _declare("has_multiple_scans", INT, POINTER)
_start = _declare("start_decompress", INT, POINTER)
_crop_scanline = _declare("crop_scanline", VOID, POINTER, POINTER, POINTER)
_skip_scanlines = _declare("skip_scanlines", INT, POINTER, INT)
_read_scanlines = _declare("read_scanlines", INT, POINTER, POINTER, INT)
_destroy = _declare("destroy_decompress", VOID, POINTER)
_longjmp = c_function("_longjmp", VOID, POINTER, INT)


@cache
def decoder() -> NDArray[np.int64] | None:
    """What a job's `decoder` points at, or None if Pillow's libjpeg can't be used."""
    version = int(getattr(Image.core, "jpeglib_version", "0").replace(".", ""))
    if version not in _STRUCT_SIZES or not features.check_feature("libjpeg_turbo"):
        return None
    pillow = ctypes.CDLL(Image.core.__file__)
    if not all(hasattr(pillow, name) for name in _NAMES):
        return None
    for name in _NAMES:
        binding.add_symbol(f"stoker_{name}", ctypes.cast(pillow[name], ctypes.c_void_p).value)
    return np.array([_decode.address, version, _STRUCT_SIZES[version], _ON_ERROR.address])


def checked(
    contents: Sequence[NDArray[np.uint8]], channels: int, converts: bool, threads: int
) -> NDArray[np.void]:
    """A job for each file, with its size. It has `failed` if the file is for Pillow."""
    jobs = np.zeros(len(contents), JOB)
    jobs["address"], jobs["size"] = [c.ctypes.data for c in contents], list(map(len, contents))
    jobs["kind"], jobs["channels"], jobs["failed"] = JPEG, channels, True
    if (library := decoder()) is not None:
        jobs["decoder"] = launch.address_of(library)
        launch.run(int(library[0]), launch.address_of(jobs), len(jobs), threads)
        if not converts:
            jobs["failed"] |= jobs["components"] != channels
        jobs["failed"] |= jobs["height"] * jobs["width"] > (Image.MAX_IMAGE_PIXELS or 2**62)
    return jobs


def _on_error(decoder: int) -> None:
    _longjmp(decoder + _JUMP_AT, 1)


_ON_ERROR = Routine(_on_error, POINTER)


@task
def _decode(picture: Any, job: Any) -> None:
    """Decode the job's part into the picture. With no part, check the file and note its size."""
    library = int64s_at(job.decoder)
    decoder = scratch(picture, WORK, _WORK_BYTES)
    errors = _std_error(decoder + _ERRORS_AT)
    int64s_at(errors)[_ERROR_EXIT] = int64s_at(errors)[_OUTPUT_MESSAGE] = library[3]
    int64s_at(decoder)[_ERROR_MANAGER] = errors
    if setjmp(decoder + _JUMP_AT):  # libjpeg's error handler may not return, so it jumps here.
        job.failed = True
    else:
        _create(decoder, library[1], library[2])
        _mem_src(decoder, job.address, job.size)
        _read_header(decoder, 1)
        if job.part_height:
            _decode_part(decoder, picture, job)
        else:
            fields = int32s_at(decoder)
            job.height, job.width = fields[_HEIGHT], fields[_WIDTH]
            job.components = fields[_COMPONENTS]
            suits = job.components == 1 or job.components == job.channels
            job.failed = not (suits and _is_one_whole_scan(decoder))
    _destroy(decoder)


@helper
def _is_one_whole_scan(decoder: int) -> bool:
    """See Note [A partial decode hides nothing]."""
    unread = int64s_at(int64s_at(decoder)[_SOURCE_MANAGER])
    at, last = unread[0], unread[0] + unread[1] - 1
    while at < last:
        at = memchr(at, 0xFF, last - at)
        if not at:
            break
        marker = bytes_at(at)[1]
        if marker and not 0xD0 <= marker <= 0xD7:
            return marker == 0xD9 and not _has_multiple_scans(decoder)
        at += 2
    return False


@helper
def _decode_part(decoder: int, picture: Any, job: Any) -> None:
    top, left, channels = job.top, job.left, job.channels
    height, width = job.part_height, job.part_width
    fields, columns = int32s_at(decoder), int32s_at(decoder + _LOCALS_AT)
    fields[_OUT_COLOUR_SPACE] = _RGB if channels == 3 else _GREY
    _start(decoder)
    columns[0] = max(0, left - _MARGIN)
    columns[1] = min(fields[_WIDTH], left + width + _MARGIN) - columns[0]
    _crop_scanline(decoder, decoder + _LOCALS_AT, decoder + _LOCALS_AT + 4)
    _skip_scanlines(decoder, top)
    target, row = replace(picture, height, int(columns[1]), channels), columns[1] * channels
    for y in range(height):
        int64s_at(decoder + _LOCALS_AT)[1] = target + y * row
        _read_scanlines(decoder, decoder + _LOCALS_AT + 8, 1)
    picture.address += (left - columns[0]) * channels
    picture.width, picture.row, picture.step, picture.plane = width, row, channels, 1
