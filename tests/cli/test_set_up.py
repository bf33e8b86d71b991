"""Commands that run a script's set-up leave its files as they were, and tell none of its secrets."""

import os
import re
import sqlite3
import subprocess

import psutil
import pytest
from commands import STOKER, contents, measured, script, stoker

from stoker import PackedDataset

WRITES = """
import cv2, gzip, h5py, logging, shutil, sqlite3, subprocess, tarfile, numpy as np, pandas as pd
import safetensors.torch, torchvision
from pathlib import Path

frame, image = pd.DataFrame({"x": [1]}), np.ones((4, 4), "u1")
logging.basicConfig(filename="old.log", filemode="w", force=True)
logging.warning("new")
assert "new" in Path("old.log").read_text()
np.save("old.npy", image), np.savez("old.npz", image), np.savetxt("old.txt", image), image.tofile("old.bin")
assert np.load("old.npy", "r+").sum() == np.loadtxt("old.txt").sum() == np.fromfile("old.bin", "u1").sum() == 16
frame.to_csv("old.csv"), frame.to_parquet("old.parquet"), frame.to_feather("old.feather")
assert pd.read_parquet("old.parquet").equals(frame) and pd.read_csv("old.csv").x[0] == 1
torch.save(torch.ones(1), "old.pt"), torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save("old.jit")
assert torch.load("old.pt", mmap=True) == torch.jit.load("old.jit")(torch.ones(1))
safetensors.torch.save_file({"x": torch.ones(1)}, "old.safetensors")
assert cv2.imwrite("old.png", image) and cv2.imread("old.png").all() and torchvision.io.decode_image("old.png").all()
tarfile.open("old.tar", "w").close(), gzip.open("old.gz", "w").close(), h5py.File("old.h5", "w").close()
sqlite3.connect("old.db").executescript("DROP TABLE t")
subprocess.run([sys.executable, "-c", "open('old.child', 'w').write('new')"], check=True)
assert Path("old.child").read_text() == "new"
Path("old_config.py").write_text("ROWS = 20")
from old_config import ROWS
shutil.rmtree("out")
os.makedirs("out/logs")
assert [path.name for path in Path("out").rglob("*")] == ["logs"]
os.rename("raw", "data")

class Rows(Dataset):
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        print(index, file=open("old.reads", "a"))
        return int(Path("data/value").read_text()) + index

for batch in DataLoader(Rows(), 4):
    pass
"""
SUFFIXES = "log npy npz txt bin csv parquet feather pt jit safetensors png tar gz h5 child reads"


@pytest.fixture
def folder(tmp_path):
    for name in [
        *(f"old.{s}" for s in SUFFIXES.split()),
        "out/run/1.pt",
        "raw/value",
        "old_config.py",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("100")
    sqlite3.connect(tmp_path / "old.db").execute("CREATE TABLE t (x)")
    return tmp_path


def test_the_script_sees_its_changes_and_only_stokers_are_real(folder):
    script(folder, WRITES)
    before = contents(folder)
    (folder / "out.json").write_text("An earlier result.")
    done, data = measured(folder, "pack", "train.py", "out/packed")
    assert done.returncode == 0 and data["rows"] == 20
    assert list(PackedDataset(folder / "out/packed")) == list(range(100, 120))
    assert {
        k: v for k, v in contents(folder).items() if not k.startswith(("out/packed", "out.json"))
    } == before


def test_a_module_and_its_spawned_workers_change_nothing(folder):
    text = """
    open("old.log", "w")
    os.remove("old.pt") if os.path.exists("old.pt") else None

    class Rows(list):
        pass

    loader = DataLoader(Rows(range(99)), num_workers=1, multiprocessing_context="spawn")
    """
    script(folder, text, "data.py")
    before = contents(folder)
    done = stoker(folder, "bench", "--workers", 1, "--batches", 2, "data:loader")
    assert (done.returncode, done.stderr) == (0, "") and contents(folder) == before


def test_a_kill_leaves_nothing_to_restore(folder, tmp_path_factory):
    script(
        folder,
        "import shutil\nopen('old.log', 'w')\nshutil.rmtree('out')\nprint('ready')\ntime.sleep(99)",
    )
    before, variables = contents(folder), os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("t"))}
    with subprocess.Popen(
        [*STOKER, "check", "train.py"], cwd=folder, stderr=subprocess.PIPE, env=variables
    ) as job:
        assert job.stderr.readline() == b"ready\n"
        for process in [job, *psutil.Process(job.pid).children()]:
            process.kill()
    assert contents(folder) == before


SECRETS = """
class Rows(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(0.02 * ("slow" in sys.argv)); url = "https://me:SECRET1@host/a?sig=SECRET2"; api_key = "SECRET3"
        if index == 7 and "fail" in sys.argv:
            raise OSError(f"{url} refused {sys.argv[2]} and {os.environ['HUB_TOKEN']}")
        return torch.ones(3) * index

for batch in DataLoader(Rows(), 4):
    pass
"""


@pytest.mark.parametrize(
    ("command", "arguments", "kept"),
    [
        ("formats", ["SECRET6"], "Pack it"),
        ("check", ["fail"], "https://***@host/a?sig=*** refused *** and ***"),
        ("run --record records --trace trace", ["slow", "SECRET6"], "https://***@host"),
    ],
)
def test_no_result_holds_a_secret(tmp_path, command, arguments, kept):
    words = [
        *command.split(),
        "--html",
        "out.html",
        script(tmp_path, SECRETS),
        "--token",
        "SECRET4",
    ]
    done = stoker(
        tmp_path,
        words[0],
        "--json",
        "out.json",
        *words[1:],
        *arguments,
        env=os.environ | {"HUB_TOKEN": "SECRET5"},
    )
    saved = b"".join(
        text for name, text in contents(tmp_path).items() if text and name != "train.py"
    )
    everything = done.stdout + done.stderr + saved.decode()
    assert kept in everything and not re.search(r"SECRET\d", everything)


def test_a_launchers_script_runs_as_the_only_rank(tmp_path):
    text = """
    torch.distributed.init_process_group("gloo")
    assert sys.argv[1:] == ["--local-rank=0", "--epochs", "1"]
    rows = TensorDataset(torch.arange(8))
    for batch in DataLoader(rows, 4, sampler=DistributedSampler(rows)):
        open("trained", "w")
    """
    launcher = ["-m", "torch.distributed.launch", "--nproc-per-node", 2]
    _, data = measured(tmp_path, "verify", *launcher, script(tmp_path, text), "--epochs", 1)
    assert data["same"] and not (tmp_path / "trained").exists()
