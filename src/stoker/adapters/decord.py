"""decord."""

from stoker.adapters.base import Adapter


class Decord(Adapter):
    roles = {"decode": ""}


ADAPTER = Decord
