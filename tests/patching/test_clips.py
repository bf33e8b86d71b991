"""Transforms on clips are fused, with one draw for all frames, as in torchvision."""

import numpy as np
import pytest
import torch
from same_batches import assert_same, outcome, ran
from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from stoker.compat.vision import v2_resizes_bytes
from stoker.fallback import Event

exact = pytest.mark.skipif(not v2_resizes_bytes("bilinear"), reason="v2 resizes as floats here")
TO_FLOATS = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.45] * 3, [0.225] * 3)]
PIPELINES = {
    "training": [v2.RandomResizedCrop(24, scale=(0.5, 1)), v2.RandomHorizontalFlip(), *TO_FLOATS],
    "evaluation": [v2.Resize(30), v2.CenterCrop(24), *TO_FLOATS, v2.ToPureTensor()],
    "bytes": [v2.RandomCrop(24, padding=3), v2.RandomVerticalFlip(), v2.Resize((20, 28))],
    "colour": [v2.Resize((24, 24)), v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandomGrayscale(0.3)],
    "erasing": [v2.Resize((24, 24)), *TO_FLOATS, v2.RandomErasing(0.8)],
    "as an image": [v2.ToImage(), v2.Resize((24, 24)), *TO_FLOATS],
    "subsampled": [v2.UniformTemporalSubsample(3), v2.RandomResizedCrop(24), *TO_FLOATS],
}
LAYOUTS = {
    "interleaved": lambda x: x.permute(0, 3, 1, 2),
    "planar": lambda x: x.permute(0, 3, 1, 2).contiguous(),
    "every other frame": lambda x: x.permute(0, 3, 1, 2)[::2],
    "cropped": lambda x: x.permute(0, 3, 1, 2)[..., 1:, 2:],
    "channels first": lambda x: x.permute(3, 0, 1, 2).contiguous().transpose(0, 1),
    "several clips": lambda x: x.permute(0, 3, 1, 2).unflatten(0, (2, 3)),
    "video": lambda x: tv_tensors.Video(x.permute(0, 3, 1, 2)),
}


class Clips(data.Dataset):
    def __init__(self, transform, layout=LAYOUTS["interleaved"], labels=()):
        self.transform, self.layout, self.labels = transform, layout, labels

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        frames = rng.integers(256, size=(6, *rng.integers(32, 60, 2), 3)) // np.arange(
            1, 7
        ).reshape(-1, 1, 1, 1)
        clip = self.layout(torch.from_numpy(frames.astype(np.uint8)))
        made = self.transform(clip, *self.labels)
        made = made[0] if self.labels else made
        return type(made).__name__, made is clip, made.as_subclass(torch.Tensor).contiguous()


def fused_calls(dataset, tolerance=0.0):
    loaders = []

    def run(kind):
        loaders.append(kind(dataset, batch_size=None))
        return list(loaders[-1])

    assert_same(
        *reversed([outcome(run, data.DataLoader), outcome(run, stoker.DataLoader)]), tolerance
    )
    return ran(loaders[-1])[Event.FUSED_CALL]


@exact
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", PIPELINES)
def test_clips_get_torchvisions_pixels_and_draws(name, layout):
    assert fused_calls(Clips(v2.Compose(PIPELINES[name]), LAYOUTS[layout]), 1e-6) >= 4


@exact
def test_a_clip_with_a_label():
    assert fused_calls(Clips(v2.Compose(PIPELINES["training"]), LAYOUTS["video"], [3]), 1e-6) >= 4


def test_the_first_api():
    steps = [v1.RandomHorizontalFlip(), v1.CenterCrop(24), v1.ConvertImageDtype(torch.float32)]
    pipeline = v1.Compose([*steps, v1.Normalize([0.5] * 3, [0.25] * 3)])
    assert fused_calls(Clips(pipeline)) >= 4
    assert not fused_calls(Clips(pipeline, LAYOUTS["several clips"]))


def test_a_clip_that_no_step_changes_is_returned_itself():
    assert not fused_calls(Clips(v2.Compose([v2.RandomHorizontalFlip(0)])))


def test_a_step_that_refuses_clips_still_does():
    nested = v2.Compose([v2.ToPILImage(), v2.Resize(24), v2.PILToTensor()])
    with pytest.raises(ValueError, match="dimensional"):
        list(stoker.DataLoader(Clips(v2.Compose([nested, *TO_FLOATS]))))
