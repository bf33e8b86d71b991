"""Causes inside libraries, from public bug reports. Each twin applies the fix that is advised."""

import io
import tempfile
import time
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

from benchmarks.planted import Made, burn, case, jpeg, small, train


@case("slow-transform", "Spacingd", sound=False)
def monai_respaces_in_each_epoch(fixed):
    from monai import data, transforms

    steps = [transforms.Spacingd("image", (1.5, 1.5, 2)), transforms.RandSpatialCropd("image", 16)]
    cases = [{"image": data.MetaTensor(torch.rand(1, 160, 160, 96))}] * 8
    pipeline = transforms.Compose(steps)
    volumes = (
        data.CacheDataset(cases, pipeline, progress=False)
        if fixed
        else data.Dataset(cases, pipeline)
    )
    train(DataLoader(volumes, num_workers=2, persistent_workers=True), 0.01, epochs=8)


@case("slow-dataset-code", "column 'frames'", sound=False)
def frames_as_nested_lists(fixed):
    import datasets

    table = datasets.Dataset.from_dict({"frames": list(np.zeros((128, 8, 3, 56, 56), "u1"))})
    if fixed:
        table = table.cast_column("frames", datasets.Array4D((8, 3, 56, 56), "uint8"))
    train(DataLoader(table.with_format("torch"), 4, num_workers=2), 0.005, epochs=2)


@case("idle-workers", "planted_libraries.py", sound=False)
def stream_of_one_shard(fixed):
    import datasets

    def decode(_):
        return {"corner": np.array(Image.open(io.BytesIO(jpeg(600))))[:8, :8]}

    stream = datasets.Dataset.from_dict({"n": range(640)}).to_iterable_dataset(8 if fixed else 1)
    train(DataLoader(stream.map(decode), 16, num_workers=2), 0.01)


@cache
def film():
    import av

    file = tempfile.NamedTemporaryFile(suffix=".mp4")  # noqa: SIM115
    with av.open(file.name, "w") as container:
        stream = container.add_stream("mpeg4", 30, width=320, height=240, gop_size=16)
        for pixels in np.random.default_rng(0).integers(256, size=(160, 240, 320, 3), dtype="u1"):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return file


@case("slow-decode", "last_frames")
def video_is_decoded_from_its_start(fixed):
    import av

    def last_frames(_):
        with av.open(path) as container:
            stream = container.streams.video[0]
            first = int(156 / 30 / stream.time_base)
            if fixed:
                container.seek(first, stream=stream)
            frames = [frame for frame in container.decode(stream) if frame.pts >= first]
            return np.stack([frame.to_ndarray(format="rgb24")[:32, :32] for frame in frames])

    path = film().name
    train(DataLoader(Made(last_frames, 80), 2, num_workers=2))


@case("slow-step", "burn")
def metric_in_each_step(fixed):
    for number, _ in enumerate(DataLoader(Made(small, 320), 8)):
        time.sleep(0.02)
        if not fixed or number == 39:
            burn(0.03)


@case("worker-hang", "collate")
def batch_cannot_be_pickled(fixed):
    def collate(samples):
        names = {"source": "web"}.keys()
        return {"names": list(names) if fixed else names}

    train(DataLoader(Made(small, 80), 8, num_workers=2, collate_fn=collate, timeout=1))
