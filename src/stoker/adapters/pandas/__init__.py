"""pandas."""

from stoker.adapters.base import PureCall, Tables
from stoker.adapters.pandas.profiling import Profiling


class Pandas(Profiling):
    pure_calls = (PureCall("pandas.read_csv", unless=("iterator", "chunksize")),)

    def tables(self) -> Tables:
        from stoker.adapters.pandas import tables

        return tables


ADAPTER = Pandas
