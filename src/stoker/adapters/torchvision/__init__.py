"""torchvision."""

from collections.abc import Callable
from typing import Any

from stoker.adapters.base import Adapter, PureCall


class Torchvision(Adapter):
    pure_calls = tuple(
        PureCall(f"torchvision.io.{name}", takes_bytes=True, positional=True)
        for name in ("read_image", "decode_image", "decode_jpeg", "decode_png")
    )
    roles = {"decode": "io/", "transform": "transforms/"}
    native_decoders = ("decode_jpeg", "decode_png", "decode_image")

    def translator(self, transform: Any) -> Callable[..., None] | None:
        # Imported late, as it loads the compiler.
        from stoker.transforms.steps.builder import translator_of

        return translator_of(transform)


ADAPTER = Torchvision
