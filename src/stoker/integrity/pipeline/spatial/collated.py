"""A sample after `collate_fn`, which may resize, convert or augment it."""

import copy
from collections.abc import Mapping
from typing import Any

from stoker.integrity.pipeline.spatial.targets import targets_of
from stoker.integrity.pipeline.split import Split


def collated(split: Split, sample: Any) -> Any:
    """A batch of this sample alone, in the form of a sample. None if `collate_fn` refuses it."""
    try:
        batch = _only(split.collate([copy.deepcopy(sample)]))
    except Exception:  # The user's code may raise anything, and may need a larger batch.
        return None
    if isinstance(batch, Mapping):
        return {name: _only(value) for name, value in batch.items()}
    return tuple(map(_only, batch)) if isinstance(batch, tuple | list) else batch


def keeps_targets(split: Split, sample: Any) -> bool:
    """Whether the user's `collate_fn` gives masks and boxes that can be read as the sample's."""
    if not (split.own_collate and split.batches):
        return False
    if not (before := targets_of(sample)) or not before.has_any:
        return False
    if not (after := targets_of(collated(split, sample))):
        return False
    forms = {(t.image.ndim, len(t.masks), len(t.boxes), len(t.points)) for t in (before, after)}
    return len(forms) == 1


def _only(value: Any) -> Any:
    # An array keeps its first axis: that of boxes may count the boxes, and not the samples.
    return value[0] if isinstance(value, tuple | list) and len(value) == 1 else value
