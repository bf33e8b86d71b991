"""Shutdown, descriptors and memory; and systems that refuse what the fast paths ask for."""

import ctypes
import gc
import mmap
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import pytest
import torch
from commands import FORK
from threadpoolctl import ThreadpoolController
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from toy_data import Calls, Made, flat

import stoker
from stoker.loader import limits
from stoker.loader.execution import buffers
from stoker.loader.workers import arena, set_up, shutdown
from stoker.processes.shared_memory import SharedMemory
from stoker.transforms.compiler import machine_code


def run_python(code, *arguments, **environment):
    header = f"import os, resource, sys, time, torch, stoker; {FORK}\nfrom toy_data import *\n"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    command = [sys.executable, "-B", "-c", header + code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=170)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


WRITES_SLOWLY = """
def features(index):
    path = f"{folder}/{index}.txt"
    if not os.path.exists(path):
        with open(path, "w") as file:
            for row in range(10):
                print(row, file=file, flush=True)
                time.sleep(0.04 if index else 0.01)
    return len(open(path).readlines())
"""


@pytest.mark.parametrize("threads", [None, 2])
def test_a_worker_finishes_its_sample_after_a_break(tmp_path, threads):
    names = {"folder": tmp_path, "os": os, "time": time}
    exec(WRITES_SLOWLY, names)
    loader = stoker.DataLoader(Calls(names["features"], 4), num_workers=2, threads=threads)
    next(iter(loader))
    assert flat(loader) == [10] * 4


def test_a_worker_finishes_its_sample_when_the_program_ends(tmp_path):
    looks = "kept = iter(stoker.DataLoader(Calls(features, 4), num_workers=2))\nnext(kept)"
    run_python(f"folder = sys.argv[1]{WRITES_SLOWLY}{looks}", tmp_path)
    assert {len(path.read_text().split()) for path in tmp_path.iterdir()} == {10}


@pytest.mark.parametrize("mode", ["w+", "a+", "w"])
def test_workers_share_a_log(tmp_path, mode):
    with open(tmp_path / "log", mode, buffering=1) as log:
        dataset = Made(lambda self, i: self.log.write(f"{i:03}\n"), 16, log=log)
        list(stoker.DataLoader(dataset, 2, num_workers=2))
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(16))


def test_workers_read_a_writable_file_at_their_own_offsets():
    def read(self, index):
        self.file.seek(index * 20_000)
        time.sleep(0.001)
        return int(self.file.read(20_000))

    with tempfile.TemporaryFile() as file:
        file.writelines(b"%-20000d" % number for number in range(100))
        file.flush()
        loader = stoker.DataLoader(Made(read, 100, file=file), 2, num_workers=3)
        assert flat(loader) == list(range(100))


def test_a_batch_stays_valid_in_a_child_that_the_user_forks():
    def report(batch):
        go.wait()
        queue.put(int(batch[0, 0]))

    queue, go, children = multiprocessing.Queue(), multiprocessing.Event(), []
    dataset = Calls(lambda index: torch.full((12_000,), index), 160)
    for number, batch in enumerate(stoker.DataLoader(dataset, 4, num_workers=2)):
        if number % 10 == 0:
            children.append(multiprocessing.Process(target=report, args=(batch,)))
            children[-1].start()
    go.set()
    assert sorted(queue.get() for _ in children) == [0, 40, 80, 120]
    for child in children:
        child.join()


def test_idle_loaders_hold_no_descriptors_or_buffers(no_old_workers, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.05)

    def used(workers):
        dataset = Calls(lambda _: torch.full((50_000,), random.random()), 4)
        loader = stoker.DataLoader(dataset, 2, num_workers=workers)
        list(loader)
        return loader

    loaders = [used(2)]
    before = len(os.listdir("/proc/self/fd"))
    loaders += [used(workers) for workers in (2, 0) * 8]
    assert len(os.listdir("/proc/self/fd")) <= before + 4
    gc.collect()
    deadline = time.monotonic() + 30
    while buffers._buffers.count or [each for each in arena._spare if not each.lent()]:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_memory_is_freed_where_madvise_cannot(monkeypatch):
    shared = SharedMemory.create("test", 1 << 20, 0, 1)
    np.frombuffer(shared.bytes, np.uint8)[:] = 1
    monkeypatch.setattr(mmap, "MADV_REMOVE", 9999)
    shared.free(0, 1 << 20)
    assert os.fstat(shared.file).st_blocks == 0


IMAGES = """
import torchvision.transforms as T
from torchvision.datasets import ImageFolder
from stoker.loader.swap import engine_of
folder = ImageFolder(sys.argv[1], T.Compose([T.PILToTensor()]))
"""


def test_limits_on_address_space_and_on_files_cost_only_speed(image_folder, tmp_path):
    code = """
import builtins, functools
builtins.print = functools.partial(print, flush=True)  # Numba's import refuses such a one.
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(len(list(loader := stoker.DataLoader(folder))))
print(engine_of(loader).report.tally["batches read whole"])
"""
    assert run_python(IMAGES + code, image_folder, NUMBA_CACHE_DIR=str(tmp_path)) == ["16", "16"]
    code = """
import psutil
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (2 << 30),) * 2)
for workers in (0, 2):
    dataset = Calls(lambda index: folder[index % 16][0][0, :60, :60].float(), 400)
    print(sum(map(len, stoker.DataLoader(dataset, 8, num_workers=workers))))
"""
    assert run_python(IMAGES + code, image_folder) == ["400", "400"]


def test_each_processor_has_its_own_kernel_files():
    code = "from stoker.transforms.kernels import native; print(native.VERSION)"
    from stoker.transforms.kernels import native

    assert run_python(code, NUMBA_CPU_NAME="generic") != [native.VERSION]


def test_a_loader_that_is_collected_in_a_cycle_closes_no_other_file():
    go_on = multiprocessing.Semaphore(1)
    dataset = Calls(lambda _: go_on.acquire(timeout=30), 2)
    batches = iter(stoker.DataLoader(dataset, num_workers=1, multiprocessing_context="fork"))
    next(batches)
    process = batches._epoch.pool.workers[0].process
    cycle = [batches]
    cycle.append(cycle)
    del batches, cycle
    gc.collect()
    opened = [os.open(os.devnull, os.O_RDONLY) for _ in range(100)]
    go_on.release()
    shutdown.wait_for_stopped()
    for number in opened:
        os.close(number)  # It raises if the loader has closed it.
    assert process.exitcode == 0


def test_a_ctrl_c_during_clean_up_is_delivered():
    class Interrupted:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    iter(stoker.DataLoader(data.TensorDataset(torch.ones(2))))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    with pytest.raises(KeyboardInterrupt):
        Interrupted()
        time.sleep(30)
    signal.signal(signal.SIGINT, before)


@pytest.mark.filterwarnings("ignore:DataLoader worker")
def test_an_epoch_goes_on_after_a_ctrl_c_in_the_middle_of_a_message(monkeypatch):
    def interrupted(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    batches = iter(stoker.DataLoader(Calls(int, 8), 2, num_workers=1))
    monkeypatch.setattr("stoker.loader.workers.process.Message", interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert flat(batches) == list(range(8))


@pytest.mark.parametrize("chosen", [False, True])
def test_libraries_get_one_thread_in_a_worker_unless_the_user_chose(monkeypatch, chosen):
    import cv2
    import threadpoolctl

    def counts(_):
        blas = [each for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
        return max(each["num_threads"] for each in blas), cv2.getNumThreads()

    for name in set_up.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    if chosen:
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "3")
    cv2.setNumThreads(cv2.getNumberOfCPUs() + chosen)
    with threadpoolctl.threadpool_limits(3, "blas"):
        (got,) = stoker.DataLoader(Calls(counts, 1), None, num_workers=1)
        assert tuple(got) == (counts(0) if chosen else (1, 1))
    cv2.setNumThreads(-1)


def test_a_library_that_getitem_imports_is_cached(image_folder):
    code = """
import glob
from stoker.loader.swap import engine_of
paths = glob.glob(sys.argv[1] + "/*/0*")

def read(index):
    import cv2
    return cv2.imread(paths[index])[:9, :9].copy()

loader = stoker.DataLoader(Calls(read, 8), num_workers=1, persistent_workers=True)
print(sum(len(list(loader)) for _ in range(3)), engine_of(loader).report.tally["cache hits"])
"""
    assert run_python(code, image_folder) == ["24", "15"]


def test_blas_starts_no_thread_in_a_worker(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    pools = ThreadpoolController().select(internal_api="openblas").lib_controllers
    if not all(hasattr(pool.dynlib, "blas_cpu_number") for pool in pools):
        pytest.skip("this OpenBLAS can only be limited by its setter, which starts its threads")

    def native_threads(_):
        assert (np.ones((400, 400)) @ np.ones((400, 400))).min() == 400
        return len(os.listdir("/proc/self/task")) - threading.active_count()

    assert list(stoker.DataLoader([0], num_workers=1, collate_fn=native_threads)) == [0]


def test_a_later_run_needs_no_numba(image_folder):
    steps = v1.Compose([v1.PILToTensor()])
    list(stoker.DataLoader(ImageFolder(image_folder, steps)))
    code = "list(stoker.DataLoader(folder)); print('numba' in sys.modules)"
    assert run_python(IMAGES + code, image_folder) == ["False"]


def test_a_damaged_kernel_file_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def result(number):
        text = f"define i64 @{machine_code.ENTRY}() {{\n ret i64 {number}\n}}"
        address = machine_code.address_of_kernel("one", "1", lambda: text)
        return ctypes.CFUNCTYPE(ctypes.c_int64)(address)()

    assert [result(1), result(2)] == [1, 1]
    (kernel,) = tmp_path.glob("*/*.kernel")
    kernel.write_bytes(kernel.read_bytes()[:-9])
    assert [result(3), result(4)] == [3, 3]
