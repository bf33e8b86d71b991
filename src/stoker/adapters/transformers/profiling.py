"""Hugging Face's transformers, as the profiler sees it."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Hint, Step


class Profiling(Adapter):
    roles = {"transform": r"(models/\w+/)?(image_processing|feature_extraction|video_processing)"}
    steps = (
        Step(r"^transformers/tokenization_\w+\.py:\w+\.(__call__|encode)", "code", "tokenizing"),
    )
    hints = (
        Hint(
            r"^transformers/.*:\w+\.from_pretrained",
            "Call from_pretrained() once, in __init__, and keep the result.",
        ),
        Hint(
            r"^transformers/tokenization_\w+\.py:\w+\.(__call__|encode)",
            "Tokenize all texts once, beforehand, in one call or with "
            "dataset.map(..., batched=True).",
        ),
    )
