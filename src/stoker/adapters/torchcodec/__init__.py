"""torchcodec."""

from stoker.adapters.torchcodec.profiling import Profiling


class Torchcodec(Profiling):
    pass


ADAPTER = Torchcodec
