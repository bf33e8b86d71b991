"""NumPy."""

from stoker.adapters.base import Adapter, PureCall


class NumPy(Adapter):
    pure_calls = (PureCall("numpy.loadtxt"), PureCall("numpy.genfromtxt"))
    roles = {"read": "lib/_?format"}


ADAPTER = NumPy
