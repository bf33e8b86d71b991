"""imageio."""

from stoker.adapters.base import Adapter, PureCall
from stoker.adapters.tifffile import is_whole_image


class ImageIO(Adapter):
    pure_calls = tuple(
        PureCall(f"imageio{version}.imread", unless=("plugin", "out"), when=is_whole_image)
        for version in ("", ".v2", ".v3")
    )
    roles = {"decode": ""}


ADAPTER = ImageIO
