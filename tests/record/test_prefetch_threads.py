"""A thread passes the batches on, and the profile has the training loop's own waits."""

import queue
import threading
import time

import pytest
from torch.utils import data
from toy_data import Calls, slowly

import stoker


def passed_on(batches, wrap=lambda batch: batch, timeout=None):
    ready = queue.Queue(2)

    def fill():
        for batch in batches:
            ready.put(wrap(batch))
        ready.put(None)

    threading.Thread(target=fill, daemon=True).start()
    while True:
        try:
            item = ready.get(timeout=timeout)
        except queue.Empty:
            continue
        if item is None:
            return
        yield item


WAYS = {
    "started by the thread": passed_on,
    "started by the loop": lambda loader: passed_on(iter(loader)),
    "in a tuple": lambda loader: passed_on(loader, lambda batch: ("train", batch)),
    "polled": lambda loader: passed_on(loader, timeout=0.002),
}


def stopwatch(make_batches, step):
    """The share of two epochs that the loop spends outside its steps."""
    start, stepped = time.perf_counter(), 0.0
    for _ in range(2):
        for _ in make_batches():
            before = time.perf_counter()
            time.sleep(step)
            stepped += time.perf_counter() - before
    return 1 - stepped / (time.perf_counter() - start)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("fetch", [0.015, 0.05])
@pytest.mark.parametrize("kind", [data.DataLoader, stoker.DataLoader], ids=["torch", "stoker"])
def test_the_wait_is_the_training_loops(way, fetch, kind):
    loader = kind(Calls(slowly(fetch), 8))
    with stoker.profile() as result:
        waited = stopwatch(lambda: WAYS[way](loader), 0.02)
    assert [each.batches for each in result.loaders] == [16] and not result.failures
    assert result.data_wait_fraction == pytest.approx(waited, abs=0.2)


def test_a_training_thread_that_reports_through_a_queue_keeps_its_own_wait():
    losses = queue.Queue()

    def train():
        for batch in data.DataLoader(Calls(slowly(0.005), 8)):
            time.sleep(0.05)
            losses.put([batch.sum()])

    with stoker.profile() as result:
        (trainer := threading.Thread(target=train)).start()
        assert len([losses.get() for _ in range(8)]) == 8
        trainer.join()
    assert min(result.step_times[:-1]) >= 0.05
