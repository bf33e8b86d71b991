"""One workload for each library, at a twentieth of its usual size and at ten times it.

Each row gives stoker's speed against torch's in the first epoch, in a later one, and in one with a
training step on the CPU. Both get the same arguments, and "auto" is set against torch's best.
Memory is the peak for the whole machine, cache included, so nothing else should be running.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping

import psutil
import torch
from torch.utils import data

import stoker
from benchmarks import stacks
from benchmarks.bench_stacks import difference, warmed
from benchmarks.common import forked, report, wanted

WORKLOADS = [
    "timm_recipes",
    "albu",
    "hf_images",
    "wds_shards",
    "yolo",
    "hf_text",
    "hf_text:fly",
    "pyg_graphs",
    "audio:torchaudio",
    "monai_volumes",
    "video:cv2",
]
CONTAINERS = Mapping | list | tuple
NO_WORKERS, TWO_WORKERS = {"num_workers": 0}, {"num_workers": 2}
PERSISTENT = TWO_WORKERS | {"persistent_workers": True}
#: For each interface: stoker's arguments, and those of torch's loaders that it is set against.
INTERFACES = {
    "no workers": (NO_WORKERS, [NO_WORKERS]),
    "2 workers": (TWO_WORKERS, [TWO_WORKERS]),
    "enable()": (PERSISTENT, [PERSISTENT]),
    "auto": ({"num_workers": "auto"}, [NO_WORKERS, PERSISTENT]),
}
#: At ten times the size, torch is too slow without workers to be worth timing.
LARGE = {"enable()": INTERFACES["enable()"], "auto": ({"num_workers": "auto"}, [PERSISTENT])}


def training_step():
    """A small network learns from the largest tensor of a batch, 64 values at a time."""
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), 1e-9)

    def step(batch):
        values = max(tensors(batch), key=torch.numel).as_subclass(torch.Tensor).flatten().float()
        optimizer.zero_grad()
        model(values[: len(values) // 64 * 64].view(-1, 64)).abs().mean().backward()
        optimizer.step()

    return step


def tensors(batch):
    if isinstance(batch, torch.Tensor):
        return [batch]
    batch = batch.to_dict() if hasattr(batch, "to_dict") else batch
    fields = batch.values() if isinstance(batch, Mapping) else batch
    return [t for field in fields for t in tensors(field)] if isinstance(batch, CONTAINERS) else []


def seconds(module, make, interface, arguments):
    """Of the three epochs, and the most memory that they took."""
    dataset, own = warmed(module, make)
    steps, times = [None, None, training_step()], []
    torch.set_num_threads(1)
    with MemoryPeak() as peak:
        start = time.perf_counter()
        if interface == "enable()":
            stoker.enable()
        kind = data.DataLoader if interface in ("torch", "enable()") else stoker.DataLoader
        loader = kind(dataset, **own, **arguments)
        for step in steps:
            for batch in loader:
                if step:
                    step(batch)
            times.append(time.perf_counter() - start)
            start = time.perf_counter()
    return *times, peak.bytes


class MemoryPeak:
    def __enter__(self):
        self._before, self.bytes = psutil.virtual_memory().available, 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def _watch(self):
        while not self._done.wait(0.05):
            self.bytes = max(self.bytes, self._before - psutil.virtual_memory().available)

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()


def compare(workload, scale):
    module, make = stacks.prepared(workload)
    lines, torchs = [], {}
    same = difference(make, {})
    for interface, (arguments, rivals) in (LARGE if scale > 1 else INTERFACES).items():
        for rival in map(frozenset, map(dict.items, rivals)):
            if rival not in torchs:
                torchs[rival] = forked(seconds, module, make, "torch", dict(rival))
        best = list(map(min, zip(*[torchs[frozenset(r.items())] for r in rivals], strict=True)))
        *ours, memory = forked(seconds, module, make, interface, arguments)
        first, later, stepping = (theirs / own for theirs, own in zip(best, ours, strict=False))
        detail = (
            f"first {first:.2f}x of {best[0]:.2f} s, with a step {stepping:.2f}x, "
            f"{memory / 2**20:.0f} MB against {best[3] / 2**20:.0f}; {same}"
        )
        lines.append((f"{workload} x{scale:g}, {interface}", later, detail))
    return lines


def main():
    if "STOKER_BENCH_SCALE" not in os.environ:
        for scale in ("0.05", "10"):
            command = [sys.executable, "-Wignore", "-m", __spec__.name]
            subprocess.run(command, env=os.environ | {"STOKER_BENCH_SCALE": scale}, check=True)
        return
    for workload in filter(wanted, WORKLOADS):
        for name, later, detail in forked(
            compare, workload, float(os.environ["STOKER_BENCH_SCALE"])
        ):
            report(name, later, at_least=1, detail=detail)


if __name__ == "__main__":
    main()
