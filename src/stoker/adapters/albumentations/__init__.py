"""albumentations."""

from stoker.adapters.albumentations.profiling import Profiling


class Albumentations(Profiling):
    holds_generators = True


ADAPTER = Albumentations
