"""`default_data_collator`, for a whole batch at once."""

from functools import cache
from typing import Any

import numpy as np
import torch
from transformers.data.data_collator import default_data_collator

from stoker.columns.features import Feature, Features, inferred_dtype, stacked, to_tensor
from stoker.fallback import Fallback
from stoker.reading import Allocate

#: Samples gain only if they hold a list of at least this length. Tensors are merely stacked.
LONG_LIST = 16


def pays(samples: Any) -> bool:
    first = samples[0] if type(samples) is list and samples else None
    values = first.values() if hasattr(type(first), "values") else ()  # type: ignore[union-attr]
    return not torch.is_tensor(first) and any(
        type(value) is list and len(value) >= LONG_LIST for value in values
    )


def collate(features: Features, allocate: Allocate) -> dict[str, torch.Tensor]:
    batch = {}
    for name in ("label", "label_ids"):
        if name in features:
            numbers = stacked(name, features[name])
            batch["labels"] = to_tensor(numbers, _label_dtype(name, features[name]), allocate)
            break
    for name, feature in features.items():
        if name not in ("label", "label_ids") and not _is_left_out(feature):
            batch[name] = to_tensor(stacked(name, feature), inferred_dtype(feature), allocate)
    return batch


def _is_left_out(feature: Feature) -> bool:
    return feature.holder is object and isinstance(feature.values[0], str | None)


def _label_dtype(name: str, labels: Feature) -> torch.dtype:
    """The library goes by the first label, or by the first item of the first `label_ids`."""
    is_single, is_tensor = labels.lengths is None, labels.holder is torch.Tensor
    if name == "label_ids" and is_tensor:
        return inferred_dtype(labels)
    if is_single != (name == "label") and (is_single or is_tensor):
        raise Fallback(f"{name!r} has a shape that the collator may refuse")
    is_number = is_single if name == "label" else labels.values.ndim == 1
    if is_number and labels.holder is np.ndarray:
        return _dtype_of_numpy_integers() if labels.kind in "iu" else torch.float32
    return torch.int64 if is_number and labels.kind in "biu" else torch.float32


@cache
def _dtype_of_numpy_integers() -> torch.dtype:
    """Older versions make floats of such labels."""
    return default_data_collator([{"label": np.int64(0)}])["labels"].dtype
