"""OpenCV's video frames, served from the cache."""

from stoker.adapters.base import Adapter


class Video(Adapter):
    pass
