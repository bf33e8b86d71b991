"""pandas."""

import math
import sys
from typing import Any

from stoker.adapters.base import PureCall, Tables
from stoker.adapters.pandas.profiling import Profiling


def _options() -> tuple[Any, ...]:
    """How text and NaN are held, by their effect, as to read a deprecated option warns."""
    pandas = sys.modules["pandas"]
    is_missing = pandas.array([math.nan], "Float64")[0] is pandas.NA
    return str(pandas.Index([""]).dtype), pandas.StringDtype().storage, is_missing


class Pandas(Profiling):
    pure_calls = (PureCall("pandas.read_csv", unless=("iterator", "chunksize"), options=_options),)

    def tables(self) -> Tables:
        from stoker.adapters.pandas import tables

        return tables


ADAPTER = Pandas
