"""Finds the field of a batch that can't be pickled."""

import pickle
from typing import Any

import numpy as np
import torch

from stoker.inspection.samples import members_of
from stoker.record.health_schema import Unpicklable
from stoker.redaction import redact

MAX_DEPTH = 12


def describe(batch: Any, error: Exception) -> Unpicklable:
    path = "batch"
    for _ in range(MAX_DEPTH):
        found = next(((key, item) for key, item in members_of(batch) if _fails(item)), None)
        if found is None:
            break
        path, batch = path + found[0], found[1]
    return {"field": path, "type": type(batch).__qualname__, "error": redact(str(error))[:200]}


def _fails(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.requires_grad and not value.is_leaf
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return False
    if isinstance(value, dict | list | tuple) and any(_fails(v) for _, v in members_of(value)):
        return True
    try:
        pickle.dumps(value)
    except Exception:  # The user's object may raise anything.
        return True
    return False
