"""scikit-image."""

from typing import Any

from stoker.adapters.base import Adapter, PureCall
from stoker.adapters.base.caching import computations
from stoker.adapters.tifffile import is_whole_image


def _mapped(value: Any) -> Any:
    """nibabel gives an uncompressed scan as a memmap."""
    import numpy as np

    return np.asarray(value) if type(value) is np.memmap else NotImplemented


class ScikitImage(Adapter):
    pure_calls = (
        PureCall("skimage.io.imread", unless=("plugin", "out"), when=is_whole_image),
        *computations(
            "skimage.transform",
            "resize rescale resize_local_mean downscale_local_mean",
            describe=_mapped,
        ),
        *computations("skimage.exposure", "equalize_adapthist", describe=_mapped),
    )
    roles = {"decode": "io/"}


ADAPTER = ScikitImage
