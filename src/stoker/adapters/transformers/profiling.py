"""Hugging Face's transformers, as the profiler sees it."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Hint, Saving, Step, cache_hit

_TOKENIZING = r"^transformers/tokenization_\w+\.py:\w+\.(__call__|encode)"
_PROCESSORS = r"(models/\w+/)?(image_processing|feature_extraction)"


class Profiling(Adapter):
    roles = {"transform": _PROCESSORS}
    steps = (Step(_TOKENIZING, "code", "tokenizing"),)
    hints = (
        Hint(
            r"^transformers/.*:\w+\.from_pretrained",
            "Call from_pretrained() once, in __init__, and keep the result.",
        ),
        Hint(
            _TOKENIZING,
            "Tokenize all texts once, beforehand, in one call or with "
            "dataset.map(..., batched=True).",
        ),
    )
    savings = (
        cache_hit(_TOKENIZING, needs_fixed_input=True),
        cache_hit(rf"^transformers/{_PROCESSORS}", needs_fixed_input=True),
        Saving(r"^transformers/tokenization_utils_base\.py:\w+\.pad$", "batches", 0.15),
    )
