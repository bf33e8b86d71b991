"""A path of stored samples is checked as data, and not as a pipeline."""

import numpy as np
import pytest
from PIL import Image

import stoker


def test_shards_are_not_told_to_add_augmentation(tmp_path):
    wds, rng = pytest.importorskip("webdataset"), np.random.default_rng(0)
    for split in ("train", "val"):
        with (tmp_path / f"{split}-000.tar").open("wb") as file, wds.TarWriter(file) as shard:
            for number in range(8):
                image = Image.fromarray(rng.integers(256, size=(40, 40, 3), dtype=np.uint8))
                shard.write({"__key__": f"{split}{number}", "jpg": image})
    result = stoker.check(tmp_path)
    assert "(train)" in result.summary() and not result.findings
