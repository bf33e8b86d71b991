"""A mosaic that goes straight to its warp is painted only where the warp reads: about a third."""

import math
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np

from stoker import spot_checks
from stoker.fallback import Event, Fallback
from stoker.inspection.code import is_user_file, package_of
from stoker.patching.patches import Patch, fetch, on_method
from stoker.patching.replacements import is_same

_PATH = "ultralytics.Mosaic"
_BACKGROUND = 114
#: Pixels around what the warp reads, for its interpolation and its rounding.
_MARGIN = 3


class _Tile(NamedTuple):
    pixels: Any
    top: int
    left: int


class _Unpainted(NamedTuple):
    canvas: Any
    tiles: list[_Tile]
    #: The library's own canvas, if a check is due.
    wanted: Any


class _Thread(threading.local):
    #: The Mosaic whose canvas no code looks at before the warp.
    mosaic: Any = None
    unpainted: _Unpainted | None = None


_thread = _Thread()


def patches(augment: Any) -> list[Patch]:
    """None for an editable clone, or a version whose steps draw and paint in one method."""
    steps = augment.Mosaic, augment.RandomPerspective
    if is_user_file(augment.__file__) or any("apply_image" not in vars(kind) for kind in steps):
        return []
    found = [
        *on_method(augment.Compose, "__call__", _compose),
        *on_method(augment.Mosaic, "apply_image", _lay_out),
        *on_method(augment.RandomPerspective, "apply_image", _warp),
    ]
    # All or none: without the last, a canvas would never be painted.
    return found if len(found) == 1 + len(steps) else []


def _compose(call: Callable[..., Any], pipeline: Any, data: Any) -> Any:
    if not _is_mosaic_and_warp(pipeline.transforms):
        return call(pipeline, data)
    before = _thread.mosaic, _thread.unpainted
    _thread.mosaic = pipeline.transforms[0]
    try:
        return call(pipeline, data)
    finally:
        _thread.mosaic, _thread.unpainted = before


def _is_mosaic_and_warp(steps: list[Any]) -> bool:
    augment, kinds = sys.modules["ultralytics.data.augment"], list(map(type, steps))
    if kinds[:1] + kinds[-1:] != [augment.Mosaic, augment.RandomPerspective]:
        return False
    return (
        all(type(step) is augment.CopyPaste and step.p == 0 for step in steps[1:-1])
        and steps[0].n == 4
        and not steps[-1].perspective
        and not any(callable(value) for step in steps for value in _settings(step))
        and all(map(_is_unchanged, {base for kind in kinds for base in kind.__mro__[:-1]}))
    )


def _is_unchanged(kind: type) -> bool:
    methods = (getattr(each, "__func__", each) for each in vars(kind).values() if callable(each))
    return all(package_of(method) in ("ultralytics", "stoker") for method in methods)


def _settings(step: Any) -> list[Any]:
    return [value for name, value in vars(step).items() if name != "dataset"]


def _lay_out(paint: Callable[..., Any], mosaic: Any, labels: Any, params: Any = None) -> Any:
    if mosaic is not _thread.mosaic:
        return paint(mosaic, labels, params)
    shape = 2 * mosaic.imgsz, 2 * mosaic.imgsz, *labels["img"].shape[2:]
    try:
        tiles, is_due = _tiles(params, shape), spot_checks.is_due(_PATH)
    except Fallback as reason:
        fetch.resources.tally.fell_back(reason)
        return paint(mosaic, labels, params)
    wanted = paint(mosaic, dict(labels), params)["img"] if is_due else None
    labels["img"] = np.empty(shape, np.uint8)
    _thread.unpainted = _Unpainted(labels["img"], tiles, wanted)
    return labels


def _tiles(params: Any, shape: tuple[int, ...]) -> list[_Tile]:
    tiles = []
    try:
        for at in params["layout"]:
            pixels = at["labels_patch"]["img"][at["y1b"] : at["y2b"], at["x1b"] : at["x2b"]]
            if pixels.shape != (at["y2a"] - at["y1a"], at["x2a"] - at["x1a"], *shape[2:]):
                raise Fallback("a mosaic's image doesn't fit its place")
            tiles.append(_Tile(pixels, at["y1a"], at["x1a"]))
    except (KeyError, TypeError):
        raise Fallback("this version of ultralytics lays a mosaic out in another way") from None
    return tiles


def _warp(warp: Callable[..., Any], step: Any, labels: Any, params: Any = None) -> Any:
    unpainted, tally = _thread.unpainted, fetch.resources.tally
    if unpainted is None or labels["img"] is not unpainted.canvas:
        return warp(step, labels, params)
    _paint(unpainted, *_region(params, len(unpainted.canvas)))
    if unpainted.wanted is not None:
        got, wanted = (
            warp(step, labels | {"img": canvas}, params)["img"]
            for canvas in (unpainted.canvas, unpainted.wanted)
        )
        if not is_same(got, wanted):
            spot_checks.turn_off(_PATH, "stoker's mosaic", "ultralytics", "pixels differ", tally)
        labels["img"] = unpainted.wanted
    tally[Event.FUSED_CALL] += 1
    return warp(step, labels, params)


def _region(params: Any, side: int) -> tuple[range, range]:
    """The rows and the columns of the canvas that the warp reads."""
    if not (type(params) is dict and params.keys() >= {"M", "size"}):
        return range(side), range(side)
    width, height = params["size"]
    spans = []
    for across, down, shift in cv2.invertAffineTransform(params["M"][:2].astype(float)).tolist():
        corners = [across * x + down * y + shift for x in (0, width) for y in (0, height)]
        start, stop = math.floor(min(corners)) - _MARGIN, math.ceil(max(corners)) + _MARGIN
        spans.append(_overlap(range(side), start, stop - start))
    return spans[1], spans[0]


def _overlap(span: range, start: int, length: int) -> range:
    first = max(span.start, start)
    return range(first, max(first, min(span.stop, start + length)))


def _paint(unpainted: _Unpainted, rows: range, columns: range) -> None:
    canvas = unpainted.canvas
    canvas[rows.start : rows.stop, columns.start : columns.stop] = _BACKGROUND
    for pixels, top, left in unpainted.tiles:
        y, x = _overlap(rows, top, pixels.shape[0]), _overlap(columns, left, pixels.shape[1])
        part = pixels[y.start - top : y.stop - top, x.start - left : x.stop - left]
        canvas[y.start : y.stop, x.start : x.stop] = part
