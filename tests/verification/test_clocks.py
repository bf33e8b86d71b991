"""`stoker.verify` on streams that webdataset seeds from the clock."""

import os
import time

import pytest
import torch
from torch.utils.data import DataLoader

import stoker
from stoker.loader.iterator import Batches
from stoker.verification import clocks, timing

wds = pytest.importorskip("webdataset")


def shuffled(**arguments):
    shards = wds.ResampledShards([f"{number}.tar" for number in range(50)], nshards=24)
    return DataLoader(wds.DataPipeline(shards, wds.shuffle(12, initial=12)), 6, **arguments)


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(timing, "TIMED_SECONDS", 0.05)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_shuffled_stream_gets_a_verdict(workers):
    result = stoker.verify(shuffled(num_workers=workers, persistent_workers=workers > 0))
    assert result.same is True
    assert [each.kind for each in result.loaders[0].exceptions] == ["clock-seeds"]
    assert wds.filters.time is time and wds.shardlists.os is os


def test_a_difference_is_still_found(monkeypatch):
    take = Batches._take
    monkeypatch.setattr(Batches, "_take", lambda self: {"url": take(self)["url"][::-1]})
    assert stoker.verify(shuffled()).same is False


def test_a_worker_that_is_not_forked_stops_the_clock_for_seeds_only(monkeypatch):
    for module in (wds.filters, wds.shardlists):
        monkeypatch.setattr(module, "time", time)
        monkeypatch.setattr(module, "os", os)
    started = []
    clocks.stop_in_worker(clocks.clock_seeded(shuffled().dataset), started.append, 3)
    assert list(shuffled()) == list(shuffled()) and started == [3]
    assert wds.shardlists.os.getpid() == os.getpid() and wds.shardlists.time.time() > 0
    assert not clocks.clock_seeded(torch.arange(4))
