"""soundfile."""

from stoker.adapters.base import Adapter, PureCall


class Soundfile(Adapter):
    pure_calls = (
        PureCall(
            "soundfile.read", takes_bytes=True, unless=("out",), pieces=("start",), gives_sound=True
        ),
    )
    roles = {"decode": ""}


ADAPTER = Soundfile
