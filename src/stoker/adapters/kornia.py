"""Kornia."""

from stoker.adapters.base import Adapter


class Kornia(Adapter):
    roles = {"transform": ""}


ADAPTER = Kornia
