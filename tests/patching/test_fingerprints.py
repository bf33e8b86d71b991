"""A fingerprint changes with anything that could change a result, or there is none."""

import argparse
import copy
import io
import random
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from stoker.patching.pure_calls import fingerprint


def different_values():
    grid, square = np.arange(6.0).reshape(2, 3), np.eye(3)
    return [
        *(None, 1, 1.0, True, "1", b"1", (1,), [1], {1}, 0.0, -0.0, np.int64(1), np.int32(1)),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, slice(1), range(1), ..., 1j),
        *(grid, grid.T, grid.ravel(), grid.view(np.int64), grid[:, ::2], grid[:, :2], grid[:0]),
        *(square, np.asfortranarray(square), np.array("text")),
        *(torch.eye(3), torch.eye(3).T, torch.eye(3).bfloat16(), torch.eye(3)[:, :2]),
        *(np.float32, float, np.dtype("f4"), np.dtype(">f4"), torch.float32, torch.device("cpu")),
        *(np.max, np.min, np.log, torch.hann_window, torch.hamming_window, copy.copy),
        *(partial(np.max, axis=0), partial(np.max, axis=1)),
        *(Image.new("L", (2, 3)), Image.new("L", (3, 2)), Image.new("L", (2, 3), 1)),
        *(Image.Resampling.BOX, int(Image.Resampling.BOX)),
        *(torch.nn.ReLU(), torch.nn.ReLU(True), torch.nn.ReLU().eval(), torch.nn.Tanh()),
    ]


def test_equal_values_share_a_fingerprint_and_no_others_do():
    first, again = (list(map(fingerprint, different_values())) for _ in range(2))
    assert first == again and all(first)
    assert len(set(first)) == len(first)


def test_an_edit_in_place_shows_whichever_way_it_is_made(monkeypatch):
    module = torch.nn.Sequential(torch.nn.InstanceNorm1d(3, track_running_stats=True))
    module.options = argparse.Namespace(sizes=[1])
    edits = [
        lambda: module[0].running_mean.numpy().fill(2),
        lambda: module[0].running_var.data.mul_(2),
        lambda: setattr(module[0], "eps", 0.5),
        lambda: module.options.sizes.append(2),
        lambda: monkeypatch.setattr(argparse.Namespace, "side", "left", raising=False),
    ]
    seen = {fingerprint(module)}
    for edit in edits:
        edit()
        assert fingerprint(module) not in {None, *seen}
        seen.add(fingerprint(module))


class Mine(torch.nn.ReLU):
    pass


def hooked():
    module = torch.nn.ReLU()
    module.register_forward_hook(print)
    return module


def cycle():
    value = argparse.Namespace()
    value.me = value
    return value


UNSEEN = {
    "the user's function": lambda: lambda: 1,
    "the user's class": Mine,
    "a hook": hooked,
    "a cycle": cycle,
    "a generator": random.Random,
    "a generator's method": lambda: np.random.rand,
    "a file": io.BytesIO,
    "objects": lambda: np.array([None]),
    "a graph": lambda: torch.nn.Linear(1, 1),
}


@pytest.mark.parametrize("name", UNSEEN)
def test_state_that_cant_be_seen_gives_no_fingerprint(name):
    assert fingerprint([1, {"setting": UNSEEN[name]()}]) is None


def test_a_method_that_the_user_replaced_gives_no_fingerprint(monkeypatch):
    assert fingerprint(torch.nn.ReLU())
    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda self, x: x)
    assert fingerprint(torch.nn.ReLU()) is None
