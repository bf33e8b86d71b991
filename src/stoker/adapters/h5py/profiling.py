"""h5py, as the profiler sees it."""

from stoker.adapters.base import Adapter


class Profiling(Adapter):
    roles = {"read": "_hl/(dataset|selections)"}
    advice = {
        "slow-dataset-code": "Open the file once in each worker, on first use, and keep it open."
    }
