"""torchaudio."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.torchaudio.calls import CALLS
from stoker.adapters.torchaudio.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class Torchaudio(Profiling):
    pure_calls = CALLS

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        import torch

        from stoker.adapters.torchaudio import sequences
        from stoker.patching.patches import on_method

        return on_method(torch.nn.Sequential, "forward", sequences.forward)


ADAPTER = Torchaudio
