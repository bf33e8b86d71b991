"""The versions of decoders, which keys on disk must have, as they outlast an upgrade."""

import os
import re
import sys
from contextlib import suppress
from functools import cache

import PIL

#: Of `plain_values`.
_FORMAT = 2
#: What decoding libraries hand their work to. They import these late, so the installed ones count.
_BACKENDS = re.compile(
    r"(numpy|scipy|pillow|pillow_simd|imageio|imagecodecs|tifffile|soundfile|audioread|soxr"
    r"|resampy|av|torch|torchcodec|opencv\w*|torchvision|torchaudio|tokenizers"
    r"|nibabel|pydicom|pylibjpeg\w*|pyjpegls|python_gdcm|itk\w*|pynrrd|scikit_image|librosa)"
    r"-.*\.(dist|egg)-info",
    re.IGNORECASE,
)


@cache
def of_pillow() -> bytes:
    from PIL import features

    codecs = [features.version(name) for name in ("jpg", "libjpeg_turbo")]
    return repr((PIL.__version__, codecs)).encode()


@cache
def of_library(name: str) -> bytes | None:
    """For one that has been imported. None if it doesn't say."""
    if (version := getattr(sys.modules.get(name), "__version__", None)) is None:
        return None
    return repr((_FORMAT, name, str(version), _backends())).encode()


@cache
def _backends() -> list[str]:
    """By their folders' names: `importlib.metadata` would take each worker 20 ms."""
    found: set[str] = set()
    for folder in sys.path:
        with suppress(OSError):
            found.update(filter(_BACKENDS.fullmatch, os.listdir(folder)))
    return sorted(found)
