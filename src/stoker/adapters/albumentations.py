"""albumentations."""

from stoker.adapters.base import Adapter


class Albumentations(Adapter):
    roles = {"transform": ""}
    holds_generators = True


ADAPTER = Albumentations
