"""MONAI."""

from stoker.adapters.monai.profiling import Profiling


class Monai(Profiling):
    pass


ADAPTER = Monai
