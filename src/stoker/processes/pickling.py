"""Pickles a function, with the closures and script classes that it needs, for another process."""

import io
import marshal
import pickle
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

from stoker.errors import StokerError


def pickled(work: Callable[..., Any]) -> bytes:
    try:
        _CodePickler(file := io.BytesIO()).dump(work)
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise StokerError(
            f"the dataset can't be sent to other processes: {error}. "
            "Open its files and connections on first use, not in __init__."
        ) from error
    return file.getvalue()


class _CodePickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file, which findings name.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)
