"""The adapter in docs/contributing.md, installed as another package would install it."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

TESTS = Path(__file__).parents[1]
PAGE = TESTS.parent / "docs" / "contributing.md"

SCRIPT = """
import time
import numpy as np, tinyimage, torch
from PIL import Image
from torchvision import transforms as T
import stoker
from same_batches import assert_same, ran
from stoker.cache.keys import SETTLE_SECONDS
from stoker.fallback import Event

class Drawings(torch.utils.data.Dataset):
    def __init__(self):
        self.transform = T.Compose([tinyimage.Frame(3), T.RandomCrop(60), T.ToTensor()])
    def __len__(self):
        return 8
    def __getitem__(self, index):
        return self.transform(Image.fromarray(tinyimage.read(f"{index}.txt")))

def epoch(loader):
    torch.manual_seed(0)
    return list(loader)

for index in range(8):
    np.savetxt(f"{index}.txt", np.random.default_rng(index).integers(256, size=(64, 64)), "%d")
time.sleep(SETTLE_SECONDS)
dataset = Drawings()
ours, torchs = stoker.DataLoader(dataset, 4, True), torch.utils.data.DataLoader(dataset, 4, True)
for width in (3, 3, 5):
    dataset.transform.transforms[0].width = width
    assert_same(epoch(ours), epoch(torchs))
assert ran(ours)[Event.CACHE_HIT] and ran(ours)[Event.FUSED_CALL], ran(ours)
print(ours.explain())
"""


def install(folder):
    text = PAGE.read_text()
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", text, re.DOTALL):
        (folder / name).write_text(code)
    (project,) = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    ((group, entries),) = tomllib.loads(project)["project"]["entry-points"].items()
    (info := folder / "tinyimage_stoker-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tinyimage-stoker\nVersion: 1.0\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))


def test_the_example_is_cached_and_fused_and_gives_torchs_batches(tmp_path):
    (site := tmp_path / "site").mkdir()
    install(site)
    (tmp_path / "train.py").write_text(SCRIPT)
    path = os.pathsep.join(filter(None, [str(site), str(TESTS), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "train.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "3 of the 3 steps of transform are fused" in done.stdout


def test_naming_operations_does_not_load_the_compiler():
    code = "import sys, stoker.transforms.operations; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
