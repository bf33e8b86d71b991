"""The cache's budget, under the limits of a container."""

import os
import time

import pytest

from stoker import machine
from stoker.cache import budget
from stoker.cache.client import Cache
from stoker.cache.huge_pages import HugePages

MB = 2**20


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Sets the files of a cgroup of 1,000 MB and one and a half cores."""
    monkeypatch.setattr(machine, "cgroups", lambda _: (tmp_path,))
    (tmp_path / "memory.max").write_text(str(1000 * MB))
    (tmp_path / "cpu.max").write_text("150000 100000")

    def use(used, shared=0):
        for name, text in (("stat", f"shmem {shared * MB}"), ("current", str(used * MB))):
            (tmp_path / "new").write_text(text)
            os.replace(tmp_path / "new", tmp_path / f"memory.{name}")

    use(100)
    return use


def test_limits_and_other_ranks_count(container, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert machine.cores() <= 1.5 and machine.own_cores() == 1
    assert machine.memory().available == 900 * MB


def test_a_full_cache_keeps_what_it_has():
    cache = Cache(limit=10 * 1024)
    stored = [bool(cache.put_bytes(b"%d" % n, bytes([n]) * 1024)) for n in range(20)]
    assert stored == [True] * 10 + [False] * 10 and cache.view(cache.find(b"0")) == bytes(1024)


def test_other_processes_caches_use_up_the_same_budget(container):
    container(550, shared=450)
    assert not Cache().put_bytes(b"a", bytes(MB))
    container(300, shared=200)
    assert Cache().put_bytes(b"a", bytes(MB))


def test_a_soft_limit_counts(container, tmp_path):
    (tmp_path / "memory.high").write_text(str(600 * MB))
    assert machine.memory().available == 500 * MB


@pytest.mark.parametrize(("cores", "wanted"), [(8, 8), (64, 8)])
def test_cores_that_srun_has_bound_are_not_divided_again(monkeypatch, cores, wanted):
    for name, value in {"STEP_ID": "0", "CPUS_PER_TASK": "8", "NTASKS_PER_NODE": "8"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setattr(machine, "cores", lambda: cores)
    assert machine.own_cores() == wanted


def test_what_no_live_client_uses_makes_room():
    old, kept, live, new = (Cache(limit=3 * MB) for _ in range(4))
    for name, cache in {b"old": old, b"kept": kept, b"live": live}.items():
        assert cache.put_bytes(name, bytes(MB))
    assert new.find(b"kept")
    del old, kept, cache
    assert [bool(new.put_bytes(b"%d" % n, bytes(MB))) for n in range(3)] == [True, True, False]
    assert [bool(live.find(name)) for name in (b"old", b"kept", b"live")] == [False, True, True]


def test_an_entry_larger_than_a_chunk_is_stored_and_freed():
    cache, data = Cache(), os.urandom(40 * MB)
    assert cache.put_bytes(b"large", data) and cache.put_bytes(b"small", b"abc")
    assert cache.view(cache.find(b"large")) == data and cache.view(cache.find(b"small")) == b"abc"
    cache.release(1)
    assert not cache.find(b"large") and os.fstat(cache.store.shared.file).st_blocks * 512 < 8 * MB


def test_memory_is_given_back_under_pressure(container):
    cache = Cache()
    assert cache.put_bytes(b"a", bytes(MB))
    container(990)
    deadline = time.monotonic() + 30
    while cache.used and time.monotonic() < deadline:
        time.sleep(budget.PATROL_SECONDS)
    assert cache.find(b"a") is None


def test_it_works_on_a_python_that_lacks_memfd_create(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert Cache().put_bytes(b"a", bytes(MB))


def test_what_saves_much_more_time_for_each_byte_displaces_the_rest():
    cache = Cache(limit=3 * MB)

    def put(name, seconds):
        return bool(cache.put_parts(name, [bytes(MB)], seconds=seconds))

    assert put(b"cheap", 0.001) and put(b"untimed", None) and put(b"middling", 0.01)
    assert not put(b"a little better", 0.0015) and not cache.wants(b"worse", MB, 0.0001)
    assert put(b"costly", 0.1) and not cache.find(b"cheap") and cache.find(b"middling")
    assert put(b"costly too", 0.1) and not put(b"and a third", 0.1)
    assert cache.find(b"untimed") and cache.used == 3 * MB


def test_huge_pages_keep_what_has_been_written_and_are_given_back():
    cache, data = Cache(), os.urandom(5 * MB)
    entries = [cache.put_bytes(b"%d" % n, data) for n in range(2)]
    file = cache.store.shared.file
    HugePages().back(file, entries[0].offset, entries[1].offset + len(data))
    assert all(cache.view(entry) == data for entry in entries)
    cache.release(1)
    assert os.fstat(file).st_blocks * 512 < MB


def test_epochs_are_counted():
    cache = Cache()
    cache.open()
    cache.end_epoch()
    assert (cache.epochs, Cache().epochs) == (1, 0)


def test_copying_an_entry_that_has_been_released_fails_and_takes_no_memory():
    cache, first, rest = Cache(), bytearray(3), bytearray(4 * MB)
    entry = cache.put_parts(b"a", [b"abc", bytes([7]) * len(rest)])
    assert cache.copy(entry, [first, rest]) and (first, rest[-1]) == (b"abc", 7)
    cache.release(1)
    assert not cache.copy(entry, [first, rest])
    assert os.fstat(cache.store.shared.file).st_blocks * 512 < MB


def test_an_entry_whose_chunk_is_released_while_it_is_written_leaves_no_pages(monkeypatch):
    cache, write = Cache(), Cache._write

    def release_and_write(cache, parts, offset):
        cache.release(2**40)
        return write(cache, parts, offset)

    monkeypatch.setattr(Cache, "_write", release_and_write)
    assert cache.put_bytes(b"key", bytes(8 * MB)) is None
    assert os.fstat(cache.store.shared.file).st_blocks * 512 < 4 * MB
