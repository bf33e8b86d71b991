"""Which part of a stored sample a `transform=` is given."""

from typing import Any

from PIL import Image

from stoker.inspection.code import module_of


def version_of(transform: Any) -> int | None:
    """Of torchvision's transforms, if it is one."""
    module = module_of(type(transform))
    return None if not module.startswith("torchvision.transforms") else 2 if ".v2" in module else 1


def transformed(sample: Any, transform: Any) -> Any:
    """v2 takes whole samples, and v1 only images. Others get a tuple's image, as in ImageFolder."""
    if transform is None:
        return sample
    version = version_of(transform)
    if version != 2 and isinstance(sample, tuple | list) and sample:
        if version == 1 or isinstance(sample[0], Image.Image):
            fields = [transform(sample[0]), *sample[1:]]
            return getattr(type(sample), "_make", type(sample))(fields)
    elif version == 1 and isinstance(sample, dict):
        for key, value in sample.items():
            if isinstance(value, Image.Image):
                return type(sample)(sample | {key: transform(value)})
    return transform(sample)
