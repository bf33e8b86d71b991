"""A script's decoders are cached under `stoker verify` as they are in training."""

import re

from commands import script, stoker


def test_a_decoder_that_the_overlay_wraps_is_cached(tmp_path, image_folder):
    body = f"""
import cv2, pathlib, PIL.Image as Image

os.makedirs("runs/1")

class Photos(Dataset):
    paths = sorted(pathlib.Path({str(image_folder)!r}).glob("*/*.jpg"))[:4]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        _, path = os.listdir(), self.paths[index]
        return cv2.imread(str(path))[:4, :4].copy(), Image.open(path).getpixel((0, 0))

for batch in DataLoader(Photos(), 2):
    pass
later = DataLoader(Photos())
"""
    done = stoker(tmp_path, "verify", script(tmp_path, body))
    assert done.returncode == 0 and re.search(r"cache\s+hits:\s+[1-9]", done.stdout)
    assert "decoded by Pillow" in " ".join(done.stdout.split())
    assert "listdir()" in done.stdout and "_BuiltIn" not in done.stdout
    left_out, made = done.stderr.splitlines()
    assert left_out.endswith("left out: train.py:20") and made.endswith(f": {tmp_path / 'runs'}")
