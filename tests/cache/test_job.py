"""One cache for all the loaders and ranks of a job."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from commands import script
from PIL import Image
from same_batches import assert_as_in_torch, ran
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from toy_data import Calls

import stoker
from stoker.fallback import Event
from stoker.loader.swap import engine_of

STEPS = v1.Compose([v1.RandomResizedCrop(16), v1.ToTensor()])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_new_loader_finds_what_an_earlier_one_decoded(image_folder, workers):
    def run(kind):
        list(kind(ImageFolder(image_folder, STEPS), 4, num_workers=workers))
        evaluation = v1.Compose([v1.Resize((20, 20)), v1.ToTensor()])
        run.loader = kind(ImageFolder(image_folder, evaluation), 4, num_workers=workers)
        return list(run.loader)

    assert_as_in_torch(run)
    assert ran(run.loader)[Event.CACHE_HIT] == 16


def test_cached_datasets_keep_their_samples_apart():
    first, second = (stoker.cached(Calls(lambda i, n=n: i + n, 2)) for n in (0, 10))
    assert [first[1], second[1], first[1], second[1]] == [1, 11, 1, 11]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("repeats", [False, True])
def test_bytes_that_never_come_back_stop_being_stored(workers, repeats):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(160, 160, 3), dtype="u1"))

    def compressed(index):
        left, top = index, 0 if repeats else len(sizes)
        image.crop((left, top, left + 64, top + 64)).save(file := io.BytesIO(), "JPEG")
        return np.array(Image.open(file))

    loader, sizes = stoker.DataLoader(Calls(compressed, 64), 8, num_workers=workers), []
    for _ in range(4):
        list(loader)
        sizes.append(engine_of(loader).cache.used)
    if repeats:
        assert len(set(sizes)) == 1 and ran(loader)[Event.CACHE_HIT] == 3 * 64
    else:
        assert max(sizes[1:]) < sizes[0] / 4


RANK = """
import json, stoker, torchvision.transforms as T
from stoker.loader.swap import engine_of
from torchvision.datasets import ImageFolder

def train(rank, folder):
    meet = f"file://{os.getcwd()}/meet"
    torch.distributed.init_process_group("gloo", meet, rank=rank, world_size=3)
    dataset = ImageFolder(folder, T.Compose([T.RandomResizedCrop(16), T.ToTensor()]))
    sampler = DistributedSampler(Subset(dataset, range(15)))
    loader = stoker.DataLoader(dataset, 2, sampler=sampler, num_workers=rank % 2)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        list(loader)
        if epoch < 2:
            torch.distributed.barrier()
        if rank == 0 and epoch == 1:
            json.dump(engine_of(loader).report.tally["cache hits"] + 5, open("0.json", "w"))
            os._exit(0)
    json.dump(engine_of(loader).report.tally["cache hits"], open(f"{rank}.json", "w"))
    os._exit(0)

if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]), sys.argv[1])
    torch.multiprocessing.spawn(train, (sys.argv[1],), 3)
"""


@pytest.mark.parametrize("launcher", [[], ["-m", "torch.distributed.run", "--nproc-per-node=3"]])
def test_ranks_decode_each_file_once_and_outlive_each_other(tmp_path, image_folder, launcher):
    command = [sys.executable, *launcher, script(tmp_path, RANK), image_folder]
    environment = {k: v for k, v in os.environ.items() if k not in ("MASTER_PORT", "RANK")}
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(3)] == [10] * 3


def test_the_store_is_closed_to_other_users():
    cache = engine_of(stoker.DataLoader(torch.ones(1))).cache
    assert os.fstat(cache.open().shared.file).st_mode & 0o777 == 0o600


def test_the_socket_is_closed_at_exit_where_python_would_warn_of_it():
    code = (
        "import atexit; atexit.register(lambda: print(listener.fileno()));"
        "from stoker.cache import job; job.store(); listener = job._own.listener"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "-1\n"
