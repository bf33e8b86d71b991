"""Hugging Face's datasets, served from the cache."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from stoker.adapters.base import Adapter
from stoker.adapters.registry import adapter_for

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class Caching(Adapter):
    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        """A column of sound or video imports its decoder at the first row, after the plan."""
        if not decodes_media(survey) or "torchcodec" in sys.modules:
            return ()
        try:
            import_module("torchcodec.decoders")
        except Exception:  # The first row raises it, in the library's own words.
            return ()
        adapter = adapter_for("torchcodec")
        return adapter.caching(survey) if adapter else ()


def decodes_media(survey: "Survey") -> bool:
    """Only those two features set this attribute. Every dataset's code names their decoders."""
    return "_hf_encoded" in survey.names
