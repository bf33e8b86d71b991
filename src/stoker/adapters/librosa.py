"""librosa."""

from stoker.adapters.base import Adapter, PureCall


class Librosa(Adapter):
    pure_calls = (PureCall("librosa.load", unless=("offset",)),)


ADAPTER = Librosa
