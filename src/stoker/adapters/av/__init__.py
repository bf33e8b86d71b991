"""PyAV."""

from stoker.adapters.av.profiling import Profiling


class PyAV(Profiling):
    pass


ADAPTER = PyAV
