"""What torchvision's transforms keep under private names."""

import inspect
from functools import cache
from typing import Any

import torch
from torch.utils import _pytree


def augmentation_space(transform: Any, bins: int) -> dict[str, tuple[list[float], bool]]:
    """For each operation: its magnitudes for an image of one pixel, and if it has a sign."""
    if hasattr(transform, "_AUGMENTATION_SPACE"):
        table = transform._AUGMENTATION_SPACE.items()
        space = {name: (make(bins, 1, 1), signed) for name, (make, signed) in table}
    elif type(transform).__name__ == "TrivialAugmentWide":
        space = transform._augmentation_space(bins)
    else:
        space = transform._augmentation_space(bins, (1, 1))
    return {
        name: (values.tolist() if values is not None and values.ndim else [], signed)
        for name, (values, signed) in space.items()
    }


def policies(transform: Any) -> list[Any]:
    return getattr(transform, "_policies", None) or transform.policies


def log_ratio(transform: Any) -> list[float]:
    """v2 takes the logarithms once, so a later change to `ratio` doesn't reach them."""
    if hasattr(transform, "_log_ratio"):
        return transform._log_ratio.tolist()
    return torch.log(torch.tensor(transform.ratio, device="cpu")).tolist()


def fills(transform: Any) -> dict[Any, Any]:
    """By the input's type, or under "others". v2 works from a copy of `fill`."""
    return getattr(transform, "_fill", None) or {"others": transform.fill}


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
