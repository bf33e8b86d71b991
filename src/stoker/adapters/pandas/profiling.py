"""pandas, as the profiler sees it."""

from stoker.adapters.base import Adapter


class Profiling(Adapter):
    advice = {
        "slow-dataset-code": (
            "Take the columns out of the DataFrame once, in __init__, as NumPy arrays."
        )
    }
