"""torchvision."""

from typing import TYPE_CHECKING, Any

from stoker.adapters.base import Fusing, PureCall
from stoker.adapters.pil import OPENING
from stoker.adapters.torchvision.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.transforms.builder import Translator

_V2 = "torchvision.transforms.v2"
#: Names in the user's code that show that it works on images without a pipeline.
_FUNCTIONAL = {"resize", "resized_crop", "to_tensor", "Resize", "ToTensor"}


class Torchvision(Profiling):
    pure_calls = tuple(
        PureCall(f"torchvision.io.{name}", takes_bytes=True, positional=True)
        for name in ("read_image", "decode_image", "decode_jpeg", "decode_png")
    )
    relies_on = ("PIL",)
    bypassed = {
        "torch": "rand randint randperm",
        "torch.nn.functional": "interpolate",
        "torchvision.transforms.transforms": "Compose.__call__",
        "torchvision.transforms.autoaugment": "_apply_op",
        "torchvision.transforms.functional": "",
        "torchvision.transforms._functional_pil": "",
        "torchvision.transforms._functional_tensor": "",
        f"{_V2}._container": "Compose.forward",
        **{
            f"{_V2}.functional{x}": "" for x in ("", "._geometry", "._color", "._misc", "._augment")
        },
    }

    def fusing(self, survey: "Survey") -> Fusing:
        steps, names = survey.callables_of("torchvision.transforms"), survey.names
        if not (steps or "Compose" in names or (names & _FUNCTIONAL and names & OPENING)):
            return Fusing()
        from stoker.adapters.torchvision import stand_ins  # Imported late: it loads the compiler.

        return stand_ins.fusing(survey, steps)

    def translator(self, transform: Any) -> "Translator | None":
        # Imported late, as it loads torch.
        from stoker.adapters.torchvision.translators import translator_of

        return translator_of(transform)


ADAPTER = Torchvision
