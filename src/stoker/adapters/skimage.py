"""scikit-image."""

from stoker.adapters.base import Adapter, PureCall


class ScikitImage(Adapter):
    pure_calls = (PureCall("skimage.io.imread", unless=("plugin", "out")),)
    roles = {"decode": "io/"}


ADAPTER = ScikitImage
