"""imageio."""

from stoker.adapters.base import Adapter, PureCall


class ImageIO(Adapter):
    pure_calls = tuple(
        PureCall(f"imageio{version}.imread", unless=("plugin", "out"))
        for version in ("", ".v2", ".v3")
    )
    roles = {"decode": ""}


ADAPTER = ImageIO
