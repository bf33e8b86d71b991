import subprocess
import sys

import pytest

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


EDITED = """
import multiprocessing, sys, torch, stoker
from torch.utils.data import DataLoader

SCALE = 1

class Scaled:
    def __init__(self):
        self.values = torch.zeros(64)

    def __len__(self):
        return 64

    def __getitem__(self, index):
        return self.values[index] * SCALE

def last_batch(kind):
    loader = kind(Scaled(), 4, num_workers=1, multiprocessing_context=sys.argv[1])
    batches = iter(loader)
    next(batches)
    loader.dataset.values.add_(1)
    return list(batches)[-1].tolist(), loader

if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["torch"])
    SCALE = 2
    ours, loader = last_batch(stoker.DataLoader)
    assert ours == last_batch(DataLoader)[0]
    print(ours, loader.explain())
"""


@pytest.mark.parametrize(("method", "value"), [("fork", 0.0), ("forkserver", 1.0)])
def test_a_copy_stands_in_only_for_workers_that_are_forked(tmp_path, method, value):
    """Others share the dataset's tensors, and miss what the script does under its main guard."""
    (script := tmp_path / "train.py").write_text(EDITED)
    said = subprocess.check_output([sys.executable, script, method], text=True, timeout=120)
    assert str([value] * 4) in said
    assert ("snapshot" in said) == (method == "fork")
