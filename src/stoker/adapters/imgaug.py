"""imgaug."""

from stoker.adapters.base import Adapter


class Imgaug(Adapter):
    roles = {"transform": ""}


ADAPTER = Imgaug
