"""matplotlib, which some datasets read images with."""

from stoker.adapters.base import Adapter, PureCall


class Matplotlib(Adapter):
    pure_calls = (PureCall("matplotlib.pyplot.imread"), PureCall("matplotlib.image.imread"))


ADAPTER = Matplotlib
