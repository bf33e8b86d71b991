from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from types import MappingProxyType

import torch

from stoker.inspection.samples import leaf_values, leaves, map_leaves

Pair = namedtuple("Pair", "image label")


@dataclass(frozen=True)
class Target:
    mask: object


def test_leaves_come_with_their_paths():
    sample = (1, {"a": [2, 3], "b": "text"})
    everything = {"[0]": 1, "[1]['a'][0]": 2, "[1]['a'][1]": 3, "[1]['b']": "text"}
    assert dict(leaves(sample)) == everything
    assert dict(leaves(sample, max_depth=2)) == {"[0]": 1, "[1]['b']": "text"}
    assert dict(leaves(sample, max_members=1, path="batch")) == {"batch[0]": 1}


def test_leaf_values_run_none_of_the_users_code():
    class Guarded(dict):
        def values(self):
            raise AssertionError

    assert list(leaf_values([Guarded(a=1), Target(2), []])) == [1, 2, []]


def test_mapping_keeps_the_containers():
    def sample(x):
        return [Pair(x, "cat"), OrderedDict(a=(x,)), MappingProxyType({"b": Target(x)})]

    original = sample(torch.tensor(3))
    mapped = map_leaves(original, lambda tensor: tensor.item() + 1, torch.is_tensor)
    assert mapped == sample(4) and original == sample(3)
    assert list(map(type, mapped)) == list(map(type, original))
