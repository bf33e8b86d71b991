"""SciPy."""

from stoker.adapters.base import Adapter, PureCall


class SciPy(Adapter):
    pure_calls = (PureCall("scipy.io.loadmat", unless=("mdict",)),)


ADAPTER = SciPy
