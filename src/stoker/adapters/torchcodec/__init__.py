"""torchcodec."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stoker.adapters.base import PureCall
from stoker.adapters.torchcodec.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


def _is_on_cpu(*args: Any, device: Any = "cpu", **kwargs: Any) -> bool:
    return str(device) == "cpu"


class Torchcodec(Profiling):
    pure_calls = tuple(
        PureCall(f"torchcodec.decoders.decode_{name}", takes_bytes=True, when=_is_on_cpu)
        for name in ("image", "jpeg", "png", "webp", "gif", "avif", "heic")
    )

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        if "torchcodec.decoders" not in sys.modules:
            return ()
        if not hasattr(sys.modules["torchcodec.decoders"], "AudioDecoder"):  # Before version 0.3.
            return ()
        from stoker.adapters.torchcodec import audio, getters  # Imported late: they load torch.

        return [*getters.patches(), *audio.patches()]


ADAPTER = Torchcodec
