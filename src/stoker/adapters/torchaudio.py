"""torchaudio."""

from stoker.adapters.base import Adapter, PureCall


class Torchaudio(Adapter):
    pure_calls = (PureCall("torchaudio.load", unless=("frame_offset",)),)
    roles = {"decode": "_backend|io|_torchcodec", "transform": "transforms/"}


ADAPTER = Torchaudio
