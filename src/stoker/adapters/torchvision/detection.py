"""Stand-ins for the two steps that take most of a detection pipeline's time."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from stoker import spot_checks
from stoker.compat.generator import same_place
from stoker.compat.vision import V2
from stoker.fallback import Event, Fallback
from stoker.patching.patches import Patch, fetch, on_method
from stoker.transforms.spot_check import DrawingFrom

_CROP = "RandomIoUCrop"
#: Up to here, whole numbers are exact in float32.
_LARGEST_SIDE = 2**24


def patches(names: set[str]) -> list[Patch]:
    """For those of these classes that a dataset holds or names."""
    home, found = sys.modules.get(V2), list[Patch]()
    for name, method, stand_in in (
        (_CROP, "make_params", _crop_params),
        ("SanitizeBoundingBoxes", "transform", _valid_masks),
    ):
        if name in names and method in vars(kind := getattr(home, name, object)):
            found += on_method(kind, method, stand_in)
    return found


def _valid_masks(transform: Callable[..., Any], step: Any, value: Any, params: Any) -> Any:
    """Indexing by booleans goes pixel by pixel, where whole masks can be copied."""
    kinds, valid = sys.modules["torchvision.tv_tensors"], params.get("valid")
    if type(value) is not kinds.Mask or any(value is each for each in params.get("labels") or ()):
        return transform(step, value, params)
    masks = value.as_subclass(torch.Tensor)
    is_usual = masks.ndim == 3 and masks.is_cpu and masks.stride(0) > masks.stride(1) > 1
    if not (is_usual and masks.stride(2) == 1 and type(valid) is torch.Tensor):
        return transform(step, value, params)
    if valid.dtype is not torch.bool or valid.shape != masks.shape[:1]:
        return transform(step, value, params)
    return kinds.wrap(masks.index_select(0, valid.nonzero()[:, 0]), like=value)


def _crop_params(make_params: Callable[..., Any], step: Any, inputs: Any) -> Any:
    """Its dozens of tries cost a few NumPy calls each, and not thirty of torch's."""
    home, tally = sys.modules[V2], fetch.resources.tally
    found = [each for each in inputs if type(each).__name__ == "BoundingBoxes"]
    if len(found) != 1 or found[0].format.name != "XYXY":
        return make_params(step, inputs)
    size, boxes = home.query_size(inputs), found[0].as_subclass(torch.Tensor)
    is_plain = boxes.dtype in (torch.float32, torch.int64) and boxes.is_cpu and boxes.ndim == 2
    if not is_plain or boxes.requires_grad or torch.get_default_dtype() is not torch.float32:
        return make_params(step, inputs)
    if max(size) >= _LARGEST_SIDE or not len(boxes):
        return make_params(step, inputs)
    try:
        if spot_checks.is_due(_CROP):
            _check(
                lambda: _draw_crop(step, boxes.numpy(), *size), lambda: make_params(step, inputs)
            )
    except Fallback as reason:
        tally.fell_back(reason)
        return make_params(step, inputs)
    tally[Event.FUSED_CALL] += 1
    return _draw_crop(step, boxes.numpy(), *size)


def _check(*sides: Callable[[], dict[str, Any]]) -> None:
    results, generators = [], [torch.Generator().manual_seed(0) for _ in sides]
    for side, generator in zip(sides, generators, strict=True):
        with DrawingFrom(generator):
            results.append({name: np.asarray(value).tolist() for name, value in side().items()})
    if results[0] != results[1] or not same_place(*(each.get_state() for each in generators)):
        tally = fetch.resources.tally
        raise spot_checks.turn_off(_CROP, f"stoker's {_CROP}", "torchvision", "another crop", tally)


def _draw_crop(step: Any, boxes: Any, height: int, width: int) -> dict[str, Any]:
    """Every number is rounded to float32 where torch rounds it."""
    single, sides = np.float32, np.array([width, height], np.float32)
    least, span = single(step.min_scale), single(step.max_scale - step.min_scale)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    areas, centres = (ends - starts).prod(1), (starts + ends).astype(single) * single(0.5)
    while (overlap := step.options[int(torch.randint(0, len(step.options), (1,)))]) < 1:
        for _ in range(step.trials):
            across, down = map(int, sides * (least + span * torch.rand(2).numpy()))
            if not step.min_aspect_ratio <= across / down <= step.max_aspect_ratio:
                continue
            spare = np.array([width - across, height - down], single)
            left, top = map(int, spare * torch.rand(2).numpy())
            crop = np.array([[left, top], [left + across, top + down]], boxes.dtype)
            within = ((crop[0] < centres) & (centres < crop[1])).all(1)
            if (
                across
                and within.any()
                and not _best_iou(boxes, areas, crop, within) < single(overlap)
            ):
                box = {"top": top, "left": left, "height": down, "width": across}
                return box | {"is_within_crop_area": torch.from_numpy(within)}
    return {}


def _best_iou(boxes: Any, areas: Any, crop: Any, within: Any) -> Any:
    sides = np.maximum(np.minimum(boxes[:, 2:], crop[1]) - np.maximum(boxes[:, :2], crop[0]), 0)
    shared, (across, down) = sides[:, 0] * sides[:, 1], crop[1] - crop[0]
    union = areas + across * down - shared
    return (shared[within].astype(np.float32) / union[within].astype(np.float32)).max()
