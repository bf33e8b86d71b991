"""Large fields go into buffers that are used again, and the batch is still torch's."""

from functools import cache

import numpy as np
import pytest
import torch
from same_batches import assert_as_in_torch
from torch.utils import data
from toy_data import Calls

import stoker
from stoker.loader import limits

SIZE = limits.RECYCLED_BYTES


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, lambda array: array[:]])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_buffer_that_the_dataset_reuses(wrap, batch_size):
    buffer = np.zeros(SIZE, np.uint8)

    def sample(index):
        buffer[:] = index
        return wrap(buffer), np.full(SIZE, index, np.uint8)

    assert_as_in_torch(lambda kind: list(kind(Calls(sample, 7), batch_size)))


@pytest.mark.parametrize("wrap", [lambda held: held, lambda held: (held, 1)])
def test_a_dict_that_the_dataset_reuses(wrap):
    held = {}

    def sample(index):
        held["image"] = torch.full((SIZE,), index)
        return wrap(held)

    assert_as_in_torch(lambda kind: list(kind(Calls(sample, 7), 3)))


@pytest.mark.parametrize(
    ("hold", "wrap", "step", "keys"),
    [
        (np.asarray, np.asarray, SIZE // 2, [0, 3, 4]),
        (torch.tensor, torch.as_tensor, SIZE // 2, [0, 3, 4]),
        (np.asarray, torch.from_numpy, SIZE, [0, 1, 2, 1]),
    ],
)
def test_stored_values_that_a_later_sample_edits(hold, wrap, step, keys):
    def run(kind):
        stored = hold(np.zeros(3 * SIZE, np.uint8))

        def sample(index):
            window = stored[index * step :][:SIZE]
            window += 1
            return wrap(window)

        return list(kind(Calls(sample, 5), batch_sampler=[keys]))

    assert_as_in_torch(run)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_a_stored_array_that_several_keys_edit(wrap):
    def run(kind):
        stored = cache(lambda _: np.zeros(SIZE, np.uint8))

        def sample(index):
            array = stored(index % 3)
            array += 1
            return wrap(array)

        return list(kind(Calls(sample, 6), 6))

    assert_as_in_torch(run)


def test_a_tensor_that_a_sample_holds_twice_is_copied_twice():
    dataset = Calls(lambda index: (torch.zeros(SIZE),) * 2, 1)
    ((image, target),) = stoker.DataLoader(dataset)
    assert not image.add_(1).equal(target)


@pytest.mark.parametrize("kind", [data.DataLoader, stoker.DataLoader])
@pytest.mark.parametrize("size", [4, SIZE])
@pytest.mark.parametrize("mirrored", [0, 1])
def test_an_array_with_a_negative_stride_is_refused(kind, size, mirrored):
    dataset = Calls(lambda index: np.zeros(size)[:: -1 if index == mirrored else 1], 2)
    with pytest.raises(ValueError, match="stride"):
        list(kind(dataset, 2))


@pytest.mark.parametrize("workers", [0, 1])
def test_clips_with_their_channels_moved_have_torchs_strides(workers):
    def sample(index):
        clips = [np.random.rand(2, side, side, 3).transpose(0, 3, 1, 2) for side in (4, 64)]
        return *clips, *map(torch.from_numpy, clips)

    assert_as_in_torch(lambda kind: list(kind(Calls(sample, 2), 2, num_workers=workers)))


def laid_out(size):
    array = np.arange(size * 24, dtype="f4").reshape(size, 4, 6)
    frozen, swapped = np.frombuffer(array.tobytes(), "f4"), array.astype(">f4")
    return swapped, swapped[:, ::2], array.T, array.transpose(1, 2, 0), array[::-1], frozen


def test_arrays_from_a_worker_have_the_layout_that_torch_gives():
    def layouts(kind):
        loader = kind(
            Calls(lambda index: laid_out(3 + 5000 * index), 2), None, collate_fn=list, num_workers=1
        )
        arrays = [array for batch in loader for array in batch]
        return [(a.dtype.str, a.strides, a.flags.writeable, a.tobytes()) for a in arrays]

    assert layouts(stoker.DataLoader) == layouts(data.DataLoader)
