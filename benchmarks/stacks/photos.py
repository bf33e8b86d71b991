"""PHOTOS: distinct JPEGs of ImageNet's usual size, in folders class0 to class9."""

import os
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.common import photos

BUILT = Path(os.environ.get("STOKER_BENCH_BUILT", Path(tempfile.gettempdir(), "stoker-stacks")))
#: Multiplies the `n` that each workload is built with.
SCALE = float(os.environ.get("STOKER_BENCH_SCALE", 1))
BUILT = BUILT if SCALE == 1 else BUILT / f"x{SCALE:g}"
PHOTOS = BUILT / "photos"

if not PHOTOS.exists():
    sources, partial = sorted(photos().glob("*/*.jpg")), PHOTOS.with_suffix(".partial")
    for number in range(round(1000 * SCALE)):
        photo = Image.open(sources[number % len(sources)]).convert("RGB")
        margin = 3 * (number // len(sources))
        size = (500, 375) if photo.width > photo.height else (375, 500)
        (folder := partial / f"class{number % 10}").mkdir(parents=True, exist_ok=True)
        photo = photo.resize(size, box=(margin, margin, *photo.size))
        photo.save(folder / f"{number:04}.jpg", quality=96, subsampling=0)
    partial.rename(PHOTOS)
