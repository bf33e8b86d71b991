"""What torchvision's transforms keep under private names, and what differs between its versions.

If a private name is missing, these raise NotKnown, and that transform runs as written.
"""

import inspect
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from stoker.fallback import need

V1, V2 = "torchvision.transforms", "torchvision.transforms.v2"


def is_v2(transform: Any) -> bool:
    return type(transform).__module__.startswith(V2)


def _private(transform: Any, name: str) -> Any:
    need(hasattr(transform, name), f"this version of torchvision has no {name}, which stoker reads")
    return getattr(transform, name)


def augmentation_space(transform: Any, bins: int) -> dict[str, tuple[list[float], bool]]:
    """For each operation: its magnitudes for an image of one pixel, and whether it has a sign."""
    if is_v2(transform):
        table = _private(transform, "_AUGMENTATION_SPACE").items()
        space = {name: (make(bins, 1, 1), signed) for name, (make, signed) in table}
    else:
        size = [] if type(transform).__name__ == "TrivialAugmentWide" else [(1, 1)]
        space = _private(transform, "_augmentation_space")(bins, *size)
    return {
        name: (values.tolist() if values is not None and values.ndim else [], signed)
        for name, (values, signed) in space.items()
    }


def policies(transform: Any) -> list[Any]:
    return _private(transform, "_policies") if is_v2(transform) else transform.policies


def log_ratio(transform: Any) -> list[float]:
    """v2 takes the logarithms once, so a later change to `ratio` doesn't reach them."""
    if is_v2(transform):
        return _private(transform, "_log_ratio").tolist()
    return torch.log(torch.tensor(transform.ratio, device="cpu")).tolist()


def fills(transform: Any) -> dict[Any, Any]:
    """By the input's type, or under "others". v2 works from a copy of `fill`."""
    return _private(transform, "_fill") if is_v2(transform) else {"others": transform.fill}


@cache
def v2_resizes_bytes(mode: str) -> bool:
    """Whether v2 gives uint8 images to torch as they are. Otherwise it converts them to floats."""
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2.functional import resize

    image = torch.from_numpy((np.arange(17 * 19) ** 2 % 251).astype(np.uint8)).view(1, 1, 17, 19)
    try:
        native = torch.nn.functional.interpolate(image, (11, 13), mode=mode, antialias=True)
        return torch.equal(resize(image, [11, 13], InterpolationMode(mode), antialias=True), native)
    except (RuntimeError, ValueError):  # Older versions have no Lanczos filter for tensors.
        return False


@cache
def takes_mode_names() -> bool:
    """Whether v2 accepts "bilinear" for `InterpolationMode.BILINEAR`, as newer versions do."""
    from torchvision.transforms.v2 import Resize

    return isinstance(inspect.signature(Resize).parameters["interpolation"].default, str)


def leaves_of(value: Any) -> list[Any]:
    """What a v2 transform sees in a nested sample."""
    return _pytree.tree_leaves(value)


def rebuilt(value: Any) -> Any:
    """The same leaves in new containers, as a v2 transform returns them."""
    return _pytree.tree_map(lambda leaf: leaf, value)
