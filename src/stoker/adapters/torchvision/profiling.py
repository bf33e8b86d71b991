"""torchvision, as the profiler sees it."""

from stoker.adapters.base import Adapter


class Profiling(Adapter):
    roles = {"decode": "io/", "transform": "transforms/"}
    native_decoders = ("decode_jpeg", "decode_png", "decode_image")
