"""What all benchmarks share: the data, the stopwatch and the line that reports a target."""

import io
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

DATA = Path(os.environ.get("STOKER_BENCH_DATA", Path(__file__).parents[2] / "shared" / "data"))


def photos():
    if not (DATA / "photos").is_dir():
        sys.exit("Set STOKER_BENCH_DATA to a folder whose photos/ holds class folders of JPEGs.")
    return DATA / "photos"


def epoch_seconds(loader):
    """One whole epoch, with the iterator's start and end."""
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start


def report(name, value, *, at_least=None, at_most=None, unit="x", detail=""):
    """Print a measured figure beside its target."""
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    target = " ".join(
        f"{sign} {limit:g}{unit}"
        for sign, limit in ((">=", at_least), ("<=", at_most))
        if limit is not None
    )
    verdict = f"target {target}: {'met' if met else 'SHORT'}" if target else ""
    print(f"{name:<58} {value:9.2f}{unit}  {verdict}  {detail}".rstrip(), flush=True)


@contextmanager
def copied_photos(times):
    """The photos several times over, as files of their own that are old enough to be cached."""
    with tempfile.TemporaryDirectory() as folder:
        for path in photos().glob("*/*.jpg"):
            Path(folder, path.parent.name).mkdir(exist_ok=True)
            for copy in range(times):
                shutil.copy(path, Path(folder, path.parent.name, f"{copy}_{path.name}"))
        time.sleep(2)
        yield Path(folder)


def later_epoch_seconds(loader, epochs=3):
    """The median epoch after the first."""
    epoch_seconds(loader)
    return statistics.median(epoch_seconds(loader) for _ in range(epochs))


def torchs_best(dataset, workers=None, epochs=1, **arguments):
    """Seconds for torch's best first epoch and best later epoch, and the latter's worker count."""
    from torch.utils.data import DataLoader

    from stoker import machine

    cores, firsts, laters = machine.own_cores(), [], {}
    for count in workers or sorted({0, cores, cores + max(1, cores // 2)}):
        loader = DataLoader(dataset, num_workers=count, persistent_workers=count > 0, **arguments)
        firsts.append(epoch_seconds(loader))
        laters[count] = statistics.median(epoch_seconds(loader) for _ in range(epochs))
    best = min(laters, key=laters.get)
    return min(firsts), laters[best], best


def wanted(name):
    """STOKER_BENCH_ONLY picks rows by a part of their name."""
    return os.environ.get("STOKER_BENCH_ONLY", "") in name


def forked(function, *args):
    """The function's result, from a quiet child that may have workers of its own."""
    ours, theirs = multiprocessing.Pipe(duplex=False)

    def main():
        with redirect_stdout(io.StringIO()):
            theirs.send(function(*args))

    (child := multiprocessing.get_context("fork").Process(target=main)).start()
    theirs.close()
    result = ours.recv()
    child.join()
    return result
