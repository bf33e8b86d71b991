import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import stoker
from stoker.loader.workers.pool import WorkerPool

SCRIPT = """
import multiprocessing, sys

inherited = "stoker.loader.workers.loop" in sys.modules

class Imports:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return inherited

def draw(queue):
    import numpy
    queue.put(numpy.random.random())

if __name__ == "__main__":
    import stoker
    from stoker.loader.workers import pool

    pool.SERVER_IMPORTS_SCRIPT = True
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    loader = stoker.DataLoader(Imports(), None, num_workers=1, multiprocessing_context=context)
    assert list(loader) == [True]
    queue = context.SimpleQueue()
    for _ in range(2):
        context.Process(target=draw, args=(queue,)).start()
    assert queue.get() != queue.get()
"""


def test_the_server_imports_stoker_and_its_other_children_still_draw_apart(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    subprocess.run([sys.executable, script], check=True, timeout=120)


SCALE = 1


class Plain:
    shift = 0

    def __init__(self):
        self.values = torch.arange(4.0)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.values[index]


class Scaled(Plain):
    def __getitem__(self, index):
        return self.values[index] * SCALE


class Shifted(Plain):
    def __getitem__(self, index):
        return self.values[index] + self.shift


def doubled(value):
    return value * 2


chosen = doubled


class Chosen(Plain):
    def __getitem__(self, index):
        return chosen(self.values[index])


class Prepared(Plain):
    def __getitem__(self, index):
        return self.prepare(self.values[index])

    def prepare(self, value, shift=-0.0):
        return value + shift


class Replaced(Prepared):
    pass


Replaced.prepare = staticmethod(doubled)


class Defaulted(Plain):
    def __getitem__(self, index, *, shift=os.getpid()):  # noqa: B008
        return self.values[index] + shift


class Listed(Plain):
    def __init__(self):
        self.values = list(torch.arange(100.0))


class Arrays(Plain):
    def __init__(self):
        self.values = np.arange(4.0)


class FromArray(Plain):
    def __init__(self):
        self.values = torch.from_numpy(np.arange(4.0))


class Mapped(Plain):
    def __init__(self):
        with tempfile.NamedTemporaryFile() as file:
            self.values = np.memmap(file.name, "f4", "w+", shape=4)


class Restored(Plain):
    def __setstate__(self, state):
        self.values = -state["values"]


@pytest.mark.parametrize(
    ("kind", "dtype", "method", "persists", "is_copied"),
    [
        (Plain, torch.float32, "spawn", False, True),
        (Plain, torch.float64, "spawn", False, False),
        (Scaled, torch.float32, "forkserver", False, False),
        (Shifted, torch.float32, "spawn", False, False),
        (Chosen, torch.float32, "spawn", False, False),
        (Prepared, torch.float32, "spawn", False, True),
        (Replaced, torch.float32, "spawn", False, False),
        (Defaulted, torch.float32, "spawn", False, False),
        (Restored, torch.float32, "spawn", False, False),
        (Scaled, torch.float64, "fork", True, True),
        (Plain, torch.float32, "forkserver", True, False),
        (FromArray, torch.float32, "spawn", False, False),
        (Listed, torch.float32, "spawn", True, False),
        (Mapped, torch.float32, "spawn", True, False),
        (Arrays, torch.float32, "spawn", True, True),
    ],
)
def test_no_copy_stands_in_for_workers_that_would_see_something_else(
    monkeypatch, kind, dtype, method, persists, is_copied
):
    class Started(Exception):
        """In place of a start that takes seconds."""

    def start(pool):
        raise Started

    monkeypatch.setattr(WorkerPool, "start_all", start)
    loader = stoker.DataLoader(
        kind(), 4, num_workers=1, multiprocessing_context=method, persistent_workers=persists
    )
    torch.set_default_dtype(dtype)
    try:
        with nullcontext() if is_copied else pytest.raises(Started):
            assert [batch.tolist() for batch in loader] == [[0, 1, 2, 3]]
    finally:
        torch.set_default_dtype(torch.float32)
