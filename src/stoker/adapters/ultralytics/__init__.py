"""ultralytics."""

from stoker.adapters.ultralytics.profiling import Profiling


class Ultralytics(Profiling):
    pass


ADAPTER = Ultralytics
