"""Workloads on the libraries that people use.

Each module has `build(root)`, and one or more `make*(root)` that give a dataset and the loader's
arguments. `NAME:VARIANT` is `make_VARIANT` in the module NAME.
"""

import importlib
import os
import time

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

#: With the target for later epochs.
IMAGES = {
    "timm_recipes": 12,
    "timm_recipes:randaug": 7,
    "albu": 7,
    "albu:seg": 6,
    "hf_images": 12,
    "hf_images:torchvision": 10,
    "wds_shards": 9,
    "jpeg_stores": 12,
    "jpeg_stores:zip": 10,
    "jpeg_stores:kaggle": 2.5,
    "multicrop": 9,
    "multicrop:simclr": 2.5,
    "yolo": 2.5,
    "coco": 4,
}
OTHERS = {
    "hf_text": 8,
    "hf_text:packed": 8,
    "hf_text:fly": 10,
    "memmap_windows": 2.5,
    "pyg_graphs": 4,
    "audio": 7,
    "audio:torchaudio": 15,
    "audio:whisper": 15,
    "monai_volumes": 10,
    "video": 2.5,
    "video:cv2": 5,
    "video:robot": 8,
}
ALL = IMAGES | OTHERS


def prepared(workload):
    """Its module, and a function that makes its dataset and arguments. The data is built once."""
    from benchmarks.common import forked
    from benchmarks.stacks.photos import BUILT, SCALE

    name, _, variant = workload.partition(":")
    module, root = importlib.import_module(f"{__name__}.{name}"), BUILT / name
    if not (root / "built").exists():
        sizes = [max(2, round(n * SCALE)) for n in module.build.__defaults__ or ()]
        forked(module.build, str(root), *sizes)
        (root / "built").touch()
        time.sleep(2)  # Newer files are not cached.
    return module, lambda: getattr(module, f"make_{variant}" if variant else "make")(str(root))
