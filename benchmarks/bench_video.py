"""Random clips from videos that fit the cache, and from those that don't."""

import itertools
import random
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from torch.utils import data
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2

import stoker
from benchmarks.common import epoch_seconds, photos, report, torchs_best, wanted
from stoker import machine
from stoker.cache import job
from stoker.cache.keys import SETTLE_SECONDS

CORES = machine.own_cores()
VIDEOS, FRAMES, WIDTH, HEIGHT = 16 * CORES, 150, 340, 256
EPOCHS = 8
TRAIN = v2.Compose(
    [
        v2.RandomResizedCrop(224, scale=(0.5, 1)),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.45] * 3, [0.225] * 3),
    ]
)


def write_videos(folder):
    """A pan over a photo, in H.264, and copies of it."""
    pan = f"scale=510:384,loop={FRAMES}:1,crop={WIDTH}:{HEIGHT}:n:n/2,noise=alls=4:allf=t"
    first = Path(folder, "0.mp4")
    options = f"-frames:v {FRAMES} -pix_fmt yuv420p -c:v libx264 -preset veryfast -g 60".split()
    photo = min(photos().glob("*/*.jpg"))
    subprocess.run(["ffmpeg", "-v", "error", "-i", photo, "-vf", pan, *options, first], check=True)
    paths = [Path(folder, f"{number}.mp4") for number in range(VIDEOS)]
    for path in paths[1:]:
        path.write_bytes(first.read_bytes())
    time.sleep(SETTLE_SECONDS)
    return list(map(str, paths))


def with_torchcodec(path, indices):
    return VideoDecoder(path).get_frames_at(list(indices)).data


def with_opencv(path, indices):
    capture = cv2.VideoCapture(path)
    capture.set(cv2.CAP_PROP_POS_FRAMES, indices.start)
    return as_clip([capture.read()[1] for _ in range(indices.start, indices.stop)][:: indices.step])


def with_pyav(path, indices):
    with av.open(path) as container:
        frames = container.decode(video=0)
        frames = itertools.islice(frames, indices.start, indices.stop, indices.step)
        return as_clip([frame.to_ndarray(format="rgb24") for frame in frames])


def with_decord(path, indices):
    frames = sys.modules["decord"].VideoReader(path, num_threads=1).get_batch(indices)
    return torch.from_numpy(frames.asnumpy()).permute(0, 3, 1, 2)


def as_clip(frames):
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)


class Clips(data.Dataset):
    """One clip of 16 frames from each video, from a random start."""

    def __init__(self, paths, read, transform):
        self.paths, self.read, self.transform = paths, read, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        start = random.randrange(FRAMES - 64)
        return self.transform(self.read(self.paths[index], range(start, start + 64, 4)))


def compare(name, dataset, least, **options):
    """Whole videos are stored from the second epoch on, as far as time has been saved."""
    if wanted(name):
        torch_first, torch_later, _ = torchs_best(dataset, [CORES], 2, batch_size=4)
        job.leave()
        loader = stoker.DataLoader(
            dataset, 4, num_workers=CORES, persistent_workers=True, **options
        )
        first, *later = (epoch_seconds(loader) for _ in range(EPOCHS))
        report(f"{name}, first epoch", torch_first / first, at_least=least)
        report(f"{name}, slowest later", torch_later / max(later), at_least=least)
        report(f"{name}, epoch {EPOCHS}", torch_later / later[-1], at_least=least)


def main():
    readers = {"torchcodec": with_torchcodec, "OpenCV": with_opencv, "PyAV": with_pyav}
    if find_spec("decord"):
        import_module("decord")
        readers["decord"] = with_decord
    with tempfile.TemporaryDirectory() as folder:
        paths, quarter = write_videos(folder), VIDEOS * FRAMES * WIDTH * HEIGHT * 3 // 4
        for name, read in readers.items():
            compare(f"{name}, all fits", Clips(paths, read, TRAIN), 1)
            compare(f"{name}, a quarter fits", Clips(paths, read, TRAIN), 1, cache=quarter)
            bare = Clips(paths, read, torch.clone)
            compare(f"{name}, no transforms, a quarter fits", bare, 0.9, cache=quarter)


if __name__ == "__main__":
    main()
