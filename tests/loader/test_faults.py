"""Where stoker's loader does better than torch's, with real processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import zipfile

import psutil
import pytest
import torch
from commands import FORK
from toy_data import Calls, Noisy, Stream, die_once, flat, slowly

import stoker
from stoker.loader import limits
from stoker.loader.workers import shutdown


def failing(error, at=5):
    def fetch(index):
        if index == at:
            raise error
        return index

    return fetch


def crashing(index):
    return os.kill(os.getpid(), signal.SIGKILL) if index == 5 else index


def run_python(code):
    header = f"import os, resource, time, torch, stoker; {FORK}\nfrom toy_data import *\n"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-c", header + code], stdout=subprocess.PIPE, env=env)


@pytest.mark.parametrize("threads", [None, 3])
def test_a_killed_worker_is_replaced(tmp_path, threads):
    dataset = Calls(die_once(tmp_path / "died", 5), 30)
    with pytest.warns(UserWarning, match="SIGKILL"):
        assert flat(stoker.DataLoader(dataset, 4, num_workers=2, threads=threads)) == [*range(30)]


@pytest.mark.filterwarnings("ignore:DataLoader worker")
def test_a_sample_that_kills_twice_is_named():
    batches = iter(stoker.DataLoader(Calls(crashing), 4, num_workers=2))
    next(batches)
    with pytest.raises(RuntimeError, match=r"SIGKILL.*index 5"):
        next(batches)
    assert flat(batches) == list(range(8, 16))


def test_a_streams_death_is_an_error():
    class Fatal(Stream):
        def __iter__(self):
            return map(crashing, range(9))

    with pytest.raises(RuntimeError, match="stream Fatal"):
        list(stoker.DataLoader(Fatal(9), num_workers=1))


class OddError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("error", [KeyError("k"), FileNotFoundError(2, "gone"), OddError(1, 2)])
def test_an_error_keeps_its_type_and_names_its_sample(workers, error):
    dataset = Calls(failing(error))
    dataset.files = [f"{n}.jpg" for n in range(16)]
    batches = iter(stoker.DataLoader(dataset, 4, num_workers=workers))
    assert next(batches).tolist() == [0, 1, 2, 3]
    with pytest.raises(type(error), match=r"index 5 \(5.jpg\)"):
        next(batches)
    assert flat(batches) == list(range(8, 16))


@pytest.mark.parametrize("workers", [0, 2])
def test_stop_iteration_does_not_end_the_epoch(workers):
    with pytest.raises(RuntimeError, match="index 5"):
        list(stoker.DataLoader(Calls(failing(StopIteration())), 4, num_workers=workers))


def test_a_failing_worker_init_fn_is_raised():
    loader = stoker.DataLoader(Calls(int), num_workers=1, worker_init_fn=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        next(iter(loader))


def test_a_timeout_names_the_sample_and_its_stack():
    def stuck_here(index):
        time.sleep(60 if index == 5 else 0)
        return index

    with pytest.raises(RuntimeError, match=r"(?s)timed out.*worker 1.*index 5.*stuck_here"):
        list(stoker.DataLoader(Calls(stuck_here), 4, num_workers=2, timeout=3))


def test_an_unpicklable_sample_is_an_error():
    loader = stoker.DataLoader(Calls(lambda _: threading.Lock()), None, num_workers=1)
    with pytest.raises(TypeError, match=r"index 0.*can't be pickled"):
        next(iter(loader))


def test_many_tensors_need_no_descriptors_and_no_dev_shm():
    process = run_python("""
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
dataset = Calls(lambda i: [torch.full((5000,), float(i)) for _ in range(400)], 12)
kept = list(stoker.DataLoader(dataset, 1, num_workers=2))
kept += stoker.DataLoader(Calls(lambda i: [torch.full((5000,), float(i))], 600), num_workers=2)
print(sum(int(t.max()) for batch in kept for t in batch))
print('/dev/shm/torch' in open('/proc/self/maps').read())
""")
    assert process.communicate()[0].split() == [b"%d" % (400 * 66 + 599 * 300), b"False"]


def test_workers_die_with_the_main_process():
    process = run_python("""
batches = iter(stoker.DataLoader(Calls(lambda i: i and sum(range(10**11))), num_workers=2))
next(batches)
time.sleep(0.5)
print(flush=True)
time.sleep(60)
""")
    process.stdout.readline()
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.communicate(timeout=20)  # The pipe closes when the last worker has gone.
    assert len(workers) == 2


def test_break_does_not_wait_for_slow_samples(no_old_workers, monkeypatch):
    monkeypatch.setattr(limits, "EXIT_SECONDS", 1.0)
    for _ in stoker.DataLoader(Calls(lambda i: slowly(600 * i)(i)), num_workers=2):
        break
    assert multiprocessing.active_children()  # They have been given time to finish.
    shutdown.wait_for_stopped()
    assert not multiprocessing.active_children()


def test_persistent_workers_forget_an_epoch_left_early(no_old_workers):
    loader = stoker.DataLoader(Calls(slowly(0.002), 40), 2, num_workers=2, persistent_workers=True)
    next(iter(loader))
    pids = {child.pid for child in multiprocessing.active_children()}
    assert flat(loader) == list(range(40))
    assert pids == {child.pid for child in multiprocessing.active_children()}
    del loader
    assert not multiprocessing.active_children()


def test_mixed_dtypes_are_promoted():
    samples = [torch.tensor(1, dtype=torch.uint8), torch.tensor(300)]
    assert flat(stoker.DataLoader(Calls(samples.__getitem__, 2), 2, num_workers=1)) == [1, 300]


def test_a_held_generator_gives_fresh_draws():
    loader = stoker.DataLoader(Noisy(), 4, shuffle=True, num_workers=2)
    draws = torch.cat([values for _ in range(2) for _, values in loader])
    assert draws.unique().numel() == draws.numel()


def test_an_unshuffled_loader_repeats_its_held_generator():
    loader = stoker.DataLoader(Noisy(), 4, num_workers=2)
    first, second = (torch.cat([values for _, values in loader]) for _ in range(2))
    assert torch.equal(first[:, 3], second[:, 3])
    assert not torch.equal(first[:, 0], second[:, 0])


def test_a_file_opened_before_fork_gives_the_right_bytes(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for number in range(600):
            archive.writestr(str(number), str(number).ljust(20_000))
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        dataset = Calls(lambda index: int(archive.read(str(index))), 600)
        assert flat(stoker.DataLoader(dataset, 4, num_workers=4)) == list(range(600))


def test_a_stream_that_does_not_split_itself():
    assert flat(stoker.DataLoader(Stream(6, split=False), 2, num_workers="auto")) == [*range(6)]
    with pytest.warns(UserWarning, match="same samples"):
        assert len(flat(stoker.DataLoader(Stream(6, split=False), 2, num_workers=2))) == 12


@pytest.mark.filterwarnings("ignore:Skipping", "ignore:DataLoader worker")
@pytest.mark.parametrize(
    ("workers", "fetch"),
    [(0, failing(OSError("bad"))), (2, failing(OSError("bad"))), (2, crashing)],
)
def test_skipping_lists_what_it_left_out(workers, fetch):
    loader = stoker.DataLoader(Calls(fetch), 4, num_workers=workers, on_error="skip")
    assert flat(loader) == [n for n in range(16) if n != 5]
    assert [sample.index for sample in loader.skipped] == [5]


@pytest.mark.filterwarnings("ignore:Skipping")
def test_skipping_stops_past_its_share():
    with pytest.raises(RuntimeError, match="max_skipped"):
        list(stoker.DataLoader(Calls(lambda i: 1 / (i % 2), 200), 4, on_error="skip"))


@pytest.mark.filterwarnings("ignore:DataLoader worker")
def test_workers_that_never_start_fail_every_batch():
    loader = stoker.DataLoader(
        Calls(int, 3), num_workers=1, worker_init_fn=lambda _: os._exit(3), timeout=20
    )
    batches = iter(loader)
    for _ in range(3):
        with pytest.raises(RuntimeError, match="status 3 before its first batch"):
            next(batches)
    assert next(batches, None) is None
