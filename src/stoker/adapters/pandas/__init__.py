"""pandas."""

from stoker.adapters.base import Adapter, PureCall, Tables


class Pandas(Adapter):
    pure_calls = (PureCall("pandas.read_csv", unless=("iterator", "chunksize")),)
    advice = {
        "slow-dataset-code": (
            "Take the columns out of the DataFrame once, in __init__, as NumPy arrays."
        )
    }

    def tables(self) -> Tables:
        from stoker.adapters.pandas import tables

        return tables


ADAPTER = Pandas
