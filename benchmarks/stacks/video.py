"""H.264 clips through PyAV and OpenCV, and single AV1 frames through torchcodec."""

import itertools
import os
import random
import subprocess
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision.transforms import v2

from benchmarks.stacks.photos import PHOTOS


def _film(photo, out, size, frames, *codec):
    w, h = size
    move = f"scale={w * 3 // 2}:{h * 3 // 2},loop={frames}:1,"
    move += f"crop={w}:{h}:'{w // 4}*(1+sin(n/17))':'{h // 4}*(1+cos(n/23))',"
    move += "noise=alls=4:allf=t"
    subprocess.run(
        [
            "ffmpeg",
            "-v",
            "error",
            "-y",
            "-framerate",
            "30",
            "-i",
            photo,
            "-vf",
            move,
            "-frames:v",
            str(frames),
            "-pix_fmt",
            "yuv420p",
            *codec,
            out,
        ],
        check=True,
        stderr=subprocess.DEVNULL,
    )


def build(root, n=16):
    Path(root).mkdir(parents=True, exist_ok=True)
    photos = sorted(PHOTOS.glob("*/*"))
    for i in range(n):
        _film(
            photos[i],
            f"{root}/clip{i}.mp4",
            (340, 256),
            150,
            "-c:v",
            "libx264",
            "-preset",
            "veryfast",
        )
    for i in range(4):
        _film(
            photos[20 + i],
            f"{root}/robot{i}.mp4",
            (640, 480),
            150,
            "-c:v",
            "libsvtav1",
            "-preset",
            "12",
            "-g",
            "2",
            "-crf",
            "30",
        )


class Clips(Dataset):
    def __init__(self, root):
        self.paths = sorted(map(str, Path(root).glob("clip*.mp4"))) * 4
        self.transform = v2.Compose(
            [
                v2.RandomResizedCrop(224, scale=(0.5, 1)),
                v2.RandomHorizontalFlip(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([0.45] * 3, [0.225] * 3),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def read(self, path, indices):
        with av.open(path) as film:
            wanted = itertools.islice(
                film.decode(video=0), indices.start, indices.stop, indices.step
            )
            return np.stack([frame.to_ndarray(format="rgb24") for frame in wanted])

    def __getitem__(self, i):
        start = random.randrange(150 - 64)
        clip = self.read(self.paths[i], range(start, start + 64, 4))
        return self.transform(torch.from_numpy(clip).permute(0, 3, 1, 2)), i % 4


class OpenCVClips(Clips):
    def read(self, path, indices):
        cap, frames = cv2.VideoCapture(path), []
        cap.set(cv2.CAP_PROP_POS_FRAMES, indices[0])
        for i in range(indices[0], indices[-1] + 1):
            _ok, frame = cap.read()
            if i in indices:
                frames.append(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        cap.release()
        return np.stack(frames)


class Robot(Dataset):
    """Two cameras' frames at a random time, with decoders kept open in each process."""

    def __init__(self, root):
        from torchcodec.decoders import VideoDecoder

        self.open, self.root, self.decoders, self.state = (
            VideoDecoder,
            root,
            {},
            torch.zeros(300, 14),
        )

    def __len__(self):
        return 300

    def __getitem__(self, i):
        item = {"state": self.state[i], "task": "pick the cube"}
        for cam in range(2):
            key = os.getpid(), f"{self.root}/robot{i // 150 * 2 + cam}.mp4"
            if key not in self.decoders:
                self.decoders[key] = self.open(key[1], seek_mode="approximate")
            item[f"cam{cam}"] = (self.decoders[key].get_frames_at([i % 150]).data / 255.0).squeeze(
                0
            )
        return item


def make(root):
    return Clips(root), {"batch_size": 4, "shuffle": True}


def make_cv2(root):
    return OpenCVClips(root), {"batch_size": 4, "shuffle": True}


def make_robot(root):
    return Robot(root), {"batch_size": 8, "shuffle": True}
