"""PyAV."""

from stoker.adapters.base import Adapter


class PyAV(Adapter):
    roles = {"decode": ""}


ADAPTER = PyAV
