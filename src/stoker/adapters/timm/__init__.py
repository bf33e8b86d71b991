"""timm."""

from stoker.adapters.timm.profiling import Profiling


class Timm(Profiling):
    pass


ADAPTER = Timm
