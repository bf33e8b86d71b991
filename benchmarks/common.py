"""What all benchmarks share: the data, the stopwatch and the line that reports a target."""

import os
import sys
import time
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
