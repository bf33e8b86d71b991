import subprocess
import sys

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
