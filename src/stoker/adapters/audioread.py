"""audioread."""

from stoker.adapters.base import Adapter


class Audioread(Adapter):
    roles = {"decode": ""}


ADAPTER = Audioread
