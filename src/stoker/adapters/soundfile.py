"""soundfile."""

from stoker.adapters.base import Adapter, PureCall


class Soundfile(Adapter):
    pure_calls = (PureCall("soundfile.read", unless=("out", "start")),)
    roles = {"decode": ""}


ADAPTER = Soundfile
