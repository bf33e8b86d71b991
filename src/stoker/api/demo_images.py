"""JPEGs for the demo, with the size and the decoding cost of ImageNet's."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from stoker import machine

CLASSES = 4
SIZES = ((500, 375), (375, 500), (500, 333), (500, 500))


def write_images(folder: Path | str, count: int) -> None:
    """Write `count` different JPEGs into class folders."""
    folders = [Path(folder, f"class{number}") for number in range(min(CLASSES, count))]
    for class_folder in folders:
        class_folder.mkdir(parents=True, exist_ok=True)

    def write(number: int) -> None:
        _picture(number).save(folders[number % CLASSES] / f"{number:05}.jpg", quality=94)

    with ThreadPoolExecutor(machine.own_cores()) as pool:
        list(pool.map(write, range(count)))


def _picture(seed: int) -> Image.Image:
    """Patches of colour under fine grain. The grain makes it about 100 kB, like a photo."""
    rng = np.random.default_rng(seed)
    size = SIZES[rng.integers(len(SIZES))]

    def noise(width: int, height: int) -> Image.Image:
        pixels = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
        return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)

    return Image.blend(noise(8, 6), noise(size[0] // 2, size[1] // 2), 0.4)
