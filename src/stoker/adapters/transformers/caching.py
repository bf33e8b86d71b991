"""Hugging Face's transformers, served from the cache."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stoker.adapters.base import Adapter

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class Caching(Adapter):
    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.transformers import audio_features, image_processing, tokenizing

        tokenizer = _imported("tokenization_utils_base", "PreTrainedTokenizerBase")
        processor = _imported("image_processing_utils", "BaseImageProcessor")
        extractor = _imported("feature_extraction_sequence_utils", "SequenceFeatureExtractor")
        return [
            *_on(tokenizer, "__call__", tokenizing.call),
            *_on(tokenizer, "encode encode_plus", tokenizing.whole),
            *_on(processor, "__call__ preprocess", image_processing.call),
            *(
                patch
                for kind in (extractor.__subclasses__() if extractor else ())
                for patch in _on(kind, "__call__", audio_features.call)
            ),
        ]


def _imported(module: str, name: str) -> Any:
    return getattr(sys.modules.get(f"transformers.{module}"), name, None)


def _on(owner: Any, names: str, replacement: Any) -> list["Patch"]:
    from stoker.inspection.code import package_of
    from stoker.patching.patches import on_method

    own = vars(owner) if owner and package_of(owner) == "transformers" else ()
    return [
        it for name in names.split() if name in own for it in on_method(owner, name, replacement)
    ]
