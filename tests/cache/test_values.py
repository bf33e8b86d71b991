"""Python values in the cache."""

import io

import numpy as np
import pytest
import torch
from imageio.core import Array
from PIL import Image
from same_batches import assert_same

from stoker.cache import values
from stoker.cache.client import Cache


def test_stored_values_come_back_whole_and_own_their_memory():
    row, cache = np.arange(6.0), Cache()
    value = {
        "twice": (row, row),
        "layouts": [np.ones((3, 4)).T, np.array(3), np.ones(0), row.astype(">f4"), np.array(["a"])],
        "tensors": [
            torch.rand(4, 5, 3).permute(2, 0, 1),
            torch.tensor(2),
            torch.rand(3).bfloat16(),
        ],
        "many": [np.full(2, n) for n in range(1500)],
    }
    values.put(cache, b"key", values.serialized(value))
    back = values.get(cache, b"key")
    assert_same(back, value)
    assert back["twice"][0] is back["twice"][1] and back["twice"][0].flags.owndata
    assert back["tensors"][2].resize_(999).shape == (999,)


def test_an_exact_copy_has_the_same_strides_and_flags():
    cube, cache = np.arange(24.0).reshape(2, 3, 4), Cache()
    arrays = [cube.transpose(1, 0, 2), cube[..., :-1], cube[None], np.frombuffer(bytes(16))]
    tensor = torch.rand(3, 5).T[:-1]
    values.put(cache, b"key", values.serialized_exactly((arrays, tensor)))
    back, back_tensor = values.get(cache, b"key")
    assert_same(back, arrays)
    for got, wanted in zip(back, arrays, strict=True):
        assert (got.strides, got.flags.writeable) == (wanted.strides, wanted.flags.writeable)
    assert back_tensor.equal(tensor) and back_tensor.stride() == tensor.stride()
    for backwards in (cube[::-1], cube[:, ::-2, ::-1]):
        copy = values.deserialized(values.serialized_exactly(backwards))
        assert copy.strides == backwards.strides and (copy == backwards).all()
    for inexact in (torch.ones(1).expand(3), torch.ones(1, requires_grad=True)):
        assert values.serialized_exactly(inexact) is None


def copy_of(value):
    return values.deserialized(values.serialized_exactly(value))


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_views_that_share_memory_share_it_in_an_exact_copy(convert):
    ids = np.arange(24).reshape(2, 12)
    value = [convert(ids[:, 1:-1]), convert(ids[:, 2:]), ids[::-1, 5], convert(ids.copy())]
    copy = copy_of(value)
    for each in (value, copy):
        each[1][:, :5] = -100
    assert [each.tolist() for each in copy] == [each.tolist() for each in value]
    assert list(map(values.layout_of, copy)) == list(map(values.layout_of, value))


def test_an_array_of_a_subclass_keeps_its_attributes():
    assert copy_of(Array(np.ones(2), {"sampling": 0.5})).meta == {"sampling": 0.5}
    assert copy_of(np.ma.masked_equal([1, 2], 2)).filled(0).tolist() == [1, 0]


def test_what_no_copy_can_stand_for_is_not_stored():
    Image.new("RGB", (9, 9)).save(file := io.BytesIO(), "JPEG")
    image, shrunk = Image.open(file), set(range(0, 200, 8))
    shrunk.difference_update(range(0, 150, 8))
    for value in (image, object(), shrunk):
        assert values.serialized_exactly([value]) is None
    image.load()
    assert copy_of([image, {3, 1}])[0].tobytes() == image.tobytes()
