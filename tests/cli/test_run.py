import json
import os
import pstats
import signal
import subprocess
import sys
import time

import psutil
import pytest
from commands import STOKER, kinds, measured, script, stoker

SLOW = """
class Slow(Dataset):
    def __len__(self):
        return 96

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.rand(1)

if __name__ == "__main__":
    torch.manual_seed(0)
    options = {"multiprocessing_context": sys.argv[1]} if sys.argv[1:] else {}
    for batch in DataLoader(Slow(), 4, True, num_workers=1, **options):
        print(batch.sum(), torch.rand(1))
    print(sys.argv, sys.path[0], __file__)
    sys.exit(3)
"""
ENDLESS = """
loader = DataLoader(range(10**6), 2)
for number, batch in enumerate(loader):
    time.sleep(0.01)
    if number == 200:
        print(flush=True)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_script_runs_as_under_python_and_the_cause_is_named(tmp_path, method):
    name = script(tmp_path, SLOW)
    done, data = measured(tmp_path, "run", name, method)
    plain = subprocess.run(
        [sys.executable, name, method], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.returncode) == (plain.stdout, 3)
    assert "waits for data" in done.stderr and not data["failures"]
    assert max(map(len, done.stderr.splitlines())) <= 80
    (read,) = (finding for finding in data["findings"] if finding["kind"] == "slow-read")
    assert read["where"] == "train.py:9 Slow.__getitem__"
    assert (data["loaders"][0]["name"], data["loaders"][0]["batches"]) == ("train.py:15", 24)


def test_exports_gate_and_compare(tmp_path):
    script(tmp_path, SLOW.replace("sys.exit(3)", ""))
    exports = ["--trace", "t.json", "--speedscope", "s.json", "--pstats", "p.prof"]
    done, _ = measured(tmp_path, "run", "--max-wait", "20%", *exports, "-m", "train", "fork")
    assert done.returncode == 1 and "--max-wait" in done.stderr
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert {"worker 0", "training loop"} <= {e["args"]["name"] for e in events if e["ph"] == "M"}
    assert json.loads((tmp_path / "s.json").read_text())["profiles"][0]["samples"]
    assert "Slow.__getitem__" in [name for *_, name in pstats.Stats(str(tmp_path / "p.prof")).stats]
    assert (
        "1.00x faster, which is within"
        in stoker(tmp_path, "compare", "out.json", "out.json").stdout
    )
    script(tmp_path, SLOW.replace("0.01", "0"))
    stoker(tmp_path, "run", "--json", "b.json", "train.py", "fork")
    assert "more than" in stoker(tmp_path, "compare", "out.json", "b.json").stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_still_leaves_a_report(tmp_path, number):
    command = [*STOKER, "run", "--json", "out.json", "--record", "kept", script(tmp_path, ENDLESS)]
    process = subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.readline()
    while not (tmp_path / "out.json").exists():
        time.sleep(0.1)
    process.send_signal(number)
    errors = process.communicate(timeout=30)[1]
    assert process.returncode == -number
    assert (b"The loader is fine" in errors) == (number != signal.SIGKILL)
    assert "waits for data" in stoker(tmp_path, "report", "kept").stdout
    assert stoker(tmp_path, "report", "out.json").returncode == 0


def test_the_wait_is_shown_while_it_runs(tmp_path):
    command = [*STOKER, "run", "--live", script(tmp_path, ENDLESS)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        line = next(line for line in process.stderr if line.startswith("stoker:"))
        is_running = process.poll() is None
        process.kill()
    assert is_running and "train.py:4 has waited" in line and " stall" in line


def test_watching_each_epoch_gives_one_report(tmp_path):
    text = "import stoker\nfor epoch in range(50):\n    list(stoker.watch(range(4)))"
    done = subprocess.run(
        [sys.executable, script(tmp_path, text)], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stderr.count("waits for data") == 1 and "200 batches" in done.stderr


def test_a_slow_start_gives_the_size_of_the_pickled_dataset(tmp_path):
    text = """
    def wake(_):
        time.sleep(2)

    if __name__ == "__main__":
        rows = [bytes([n]) * 10**6 for n in range(20)]
        list(DataLoader(rows, num_workers=1, worker_init_fn=wake, multiprocessing_context="spawn"))
    """
    _, data = measured(tmp_path, "run", script(tmp_path, text))
    (start,) = (finding for finding in data["findings"] if finding["kind"] == "slow-startup")
    assert "a pickle of 20 MB" in start["evidence"] and "in tensors" in start["fix"]


def test_threads_that_fight_for_a_workers_core_are_named(tmp_path):
    text = """
    import cv2, numpy as np

    def crowd(_):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        cv2.setNumThreads(8)

    def smooth(_):
        end = time.monotonic() + 0.05
        while time.monotonic() < end:
            cv2.bilateralFilter(np.zeros((1000, 1000, 3), "u1"), 9, 50, 50)

    list(DataLoader(range(12), num_workers=1, worker_init_fn=crowd, collate_fn=smooth))
    """
    _, data = measured(tmp_path, "run", script(tmp_path, text))
    assert kinds(data)[0] == "cpu-contention" and "cv2.setNumThreads" in data["findings"][0]["fix"]


def test_it_stops_early_when_asked(tmp_path):
    done, data = measured(tmp_path, "run", "--batches", 7, script(tmp_path, ENDLESS))
    assert done.returncode == 0 and data["loaders"][0]["batches"] == 7


def test_a_hang_is_shown_with_its_stack(tmp_path):
    script(tmp_path, SLOW.replace("0.01", "999 if index == 5 else 0.001").replace("True", "False"))
    done, data = measured(tmp_path, "run", "--seconds", 1, "train.py", "fork")
    assert done.returncode == 0 and kinds(data)[0] == "worker-hang"
    assert "index 5" in data["findings"][0]["evidence"]
    assert "line 9 in __getitem__" in data["findings"][0]["evidence"]


def test_fast_gives_the_same_batches_and_says_what_it_did(tmp_path):
    text = """
    torch.manual_seed(0)
    print(list(DataLoader(TensorDataset(torch.arange(20)), 8, True, num_workers=2)))
    """
    slow, fast = (
        stoker(tmp_path, "run", *flag, script(tmp_path, text)) for flag in ([], ["--fast"])
    )
    assert fast.stdout == slow.stdout != ""
    assert "whole batches are read at once" in " ".join(fast.stderr.split())


RANKS = """
import torch.distributed as dist
import stoker

class Rows(Dataset):
    def __len__(self):
        return 160

    def __getitem__(self, index):
        time.sleep(0.01 * dist.get_rank())
        return torch.tensor([float(index)])

def main(rank=None):
    where = {} if rank is None else dict(init_method=f"file://{os.getcwd()}/meet", rank=rank, world_size=2)
    dist.init_process_group("gloo", **where)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    loader = stoker.DataLoader(Rows(), 4, sampler=DistributedSampler(range(160)), num_workers=1, multiprocessing_context="fork")
    seen, gathered = [], [None, None]
    for batch in loader:
        model(batch).sum().backward()
        seen += batch.flatten().tolist()
    dist.all_gather_object(gathered, seen)
    assert sorted(gathered[0] + gathered[1]) == list(range(160))
    dist.destroy_process_group()

if __name__ == "__main__":
    main() if "RANK" in os.environ else torch.multiprocessing.spawn(main, nprocs=2)
"""


@pytest.mark.parametrize(
    "launcher", [[], ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]]
)
def test_all_ranks_share_one_report(tmp_path, launcher):
    done, data = measured(tmp_path, "run", *launcher, script(tmp_path, RANKS))
    assert done.returncode == 0, done.stderr
    assert [rank["batches"] for rank in data["loaders"][0]["ranks"]] == [20, 20]
    assert kinds(data)[0] == "rank-straggler" and "rank 1" in data["findings"][0]["where"]


def test_each_signal_reaches_the_script_once(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, signal, sys, time\n"
        "for number in signal.SIGTERM, signal.SIGUSR1:\n"
        "    signal.signal(number, lambda number, _: os.write(1, b'%d\\n' % number))\n"
        "signal.signal(signal.SIGINT, lambda *_: sys.exit())\n"
        "print(flush=True)\nfor _ in range(990): time.sleep(0.1)"
    )
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([*STOKER, "run", "train.py"], cwd=tmp_path, **options) as job:
        job.stdout.readline()
        os.killpg(job.pid, signal.SIGTERM)
        assert int(job.stdout.readline()) == signal.SIGTERM
        for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children()]:
            process.send_signal(signal.SIGUSR1)  # As Slurm does.
        assert int(job.stdout.readline()) == signal.SIGUSR1
        job.send_signal(signal.SIGINT)  # It is passed on after any that came before.
        assert job.stdout.read() == ""


def test_a_global_loader_with_persistent_workers_ends_quietly(tmp_path):
    text = """
    import torchvision
    def unused(): pass
    loader = DataLoader(list(range(8)), num_workers=2, persistent_workers=True)
    for batch in loader: pass
    """
    done = stoker(tmp_path, "run", script(tmp_path, text))
    assert done.returncode == 0 and "Traceback" not in done.stderr


def test_engine_flags_apply_to_every_loader_without_a_profile(tmp_path):
    (tmp_path / "train.py").write_text(
        "from torch.utils.data import DataLoader, get_worker_info\n"
        "count = lambda _: get_worker_info().num_workers\n"
        "import multiprocessing; multiprocessing.set_start_method('fork')\n"
        "batches = iter(DataLoader([0], collate_fn=count))\n"
        "print(type(batches).__module__, next(batches))\n"
    )
    flags = "--workers", "2", "--cache", "off", "--no-profile"
    command = [*STOKER, "run", *flags, str(tmp_path / "train.py")]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("stoker.loader.iterator 2\n", "")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--workers", "many"], "neither a whole number nor auto"),
        (["--cache", "lots"], "is not a size"),
        (["--no-profile", "--max-wait", "0"], "--max-wait needs a profile"),
    ],
)
def test_engine_flags_are_checked_before_the_script_starts(flags, message):
    done = subprocess.run([*STOKER, "run", *flags, __file__], capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr
