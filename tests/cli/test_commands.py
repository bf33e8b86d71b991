import subprocess
import sys

import numpy as np
import pytest
from commands import kinds, measured, script, stoker

from stoker import PackedDataset

TRAINING = """
class Rows(Dataset):
    scale = 1

    def __len__(self):
        return int(sys.argv[2])

    def __getitem__(self, index):
        return torch.arange(10.0) * self.scale + index

    def grow(self):
        self.scale += 1

rows = Rows()
sampler = DistributedSampler(rows, 2, 0)
train_loader = DataLoader(rows, 8, sampler=sampler, num_workers=1, persistent_workers=True)
for epoch in range(3):
    rows.grow() if epoch else None
    for batch in train_loader:
        open("checkpoint", "w")
"""


def test_help_does_not_import_torch():
    code = "import sys, stoker.cli as c\nfor n in c.COMMANDS: __import__(f'stoker.cli.{n}')\n"
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize(
    "words",
    [
        *("run", "run no.py", "run --batches x a.py", "check no", "check .", "report bad.json"),
        "pack .",
        "tune os:nothing",
        "bench sys:maxsize",
        "formats bad.json",
        "compare no no",
        "nonsense",
        "demo no",
    ],
)
def test_misuse_gets_one_line(tmp_path, words):
    (tmp_path / "bad.json").write_text('{"schema": 1, "kind": "run"}')
    done = stoker(tmp_path, *words.split())
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr


def test_check_reads_the_loop_and_never_runs_it(tmp_path):
    done, data = measured(tmp_path, "check", script(tmp_path, TRAINING), "--rows", 64)
    assert done.returncode == 1 and sorted(kinds(data)) == ["same-order", "stale-worker-state"]
    assert not (tmp_path / "checkpoint").exists()


def test_tune_keeps_a_changing_dataset_off_persistent_workers(tmp_path):
    _, data = measured(tmp_path, "tune", script(tmp_path, TRAINING), "--rows", 640)
    assert not data["best"].get("persistent_workers") and "rows.grow()" in data["notes"][0]


def test_bench_takes_a_factory_and_a_grid(tmp_path):
    text = "def make(num_workers, size=1):\n    return DataLoader(range(999), size, num_workers=num_workers)"
    script(tmp_path, text, "data.py")
    words = ["--workers", "0,1", "--batches", 9, "--grid", "size=2,4", "data:make"]
    done, data = measured(tmp_path, "bench", *words)
    trials = [
        (t["settings"], t["samples_per_second"] / t["batches_per_second"]) for t in data["trials"]
    ]
    assert trials == [({"num_workers": n, "size": s}, s) for n in (0, 1) for s in (2, 4)]
    assert "fastest" in done.stdout


def test_an_image_folder_is_a_target(tmp_path, image_folder):
    _, data = measured(tmp_path, "bench", "--workers", 0, "--batches", 2, image_folder)
    assert data["trials"][0]["error"] is None
    done = stoker(tmp_path, "check", "--bad-list", "bad.txt", image_folder)
    assert "16 images" in done.stdout and (tmp_path / "bad.txt").read_text() == ""


def test_pack_converts_a_file(tmp_path):
    np.save(tmp_path / "a.npy", rows := np.random.rand(50, 8))
    assert (
        stoker(
            tmp_path, "pack", "--format", "tar", "--compression", "zstd", "a.npy", "out"
        ).returncode
        == 0
    )
    assert np.array_equal(list(PackedDataset(tmp_path / "out")), rows)
    assert stoker(tmp_path, "check", "out").returncode == 0


def test_the_demo_runs_on_the_users_images(tmp_path, image_folder):
    done = stoker(tmp_path, "demo", image_folder)
    assert done.returncode == 0 and "waits for data" in done.stdout and "speed-up" in done.stdout
