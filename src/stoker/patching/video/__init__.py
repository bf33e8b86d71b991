"""Decoded video frames in the cache, for the adapters of the libraries that decode them."""

from stoker.patching.video.allowance import spending
from stoker.patching.video.files import VideoFile
from stoker.patching.video.frames import Frames, Stored

__all__ = ["Frames", "Stored", "VideoFile", "spending"]
