"""What is checked, and what each probe returns."""

import inspect
import time
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, default_collate, default_convert

from stoker.findings import Finding, Severity
from stoker.inspection.code import is_user_file, short_path
from stoker.inspection.datasets import attributes
from stoker.inspection.loaders import holds_iterator
from stoker.inspection.sample_paths import sample_path
from stoker.inspection.wrappers import locate
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.program import UserProgram
from stoker.processes.isolate import heartbeat
from stoker.processes.start_methods import method_of


@dataclass(frozen=True)
class Split:
    """One loader, and what it is used for."""

    name: str
    #: "train", "val" or "test". None if nothing tells, and then no check that needs it runs.
    role: str | None
    loader: DataLoader
    #: The user gave only a dataset: the loader is a stand-in, whose settings mean nothing.
    bare: bool = False
    program: UserProgram = field(default_factory=UserProgram)
    seconds: float = limits.PROBE_SECONDS
    #: It has no role, and is the only loader that there is.
    is_alone: bool = False

    @property
    def dataset(self) -> Any:
        return self.loader.dataset

    @property
    def trains(self) -> bool:
        return self.role == "train"

    @property
    def evaluates(self) -> bool:
        return self.role in ("val", "test")

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    @property
    def is_stokers(self) -> bool:
        """stoker's loader fixes some faults that torch's has."""
        return any(k.__module__.startswith("stoker.loader") for k in type(self.loader).__mro__)

    @property
    def keeps_workers(self) -> bool:
        """Whether the same workers serve every epoch."""
        loader = self.loader
        return bool(loader.num_workers) and (loader.persistent_workers or holds_iterator(loader))

    @property
    def batches(self) -> bool:
        return self.loader.batch_sampler is not None

    @property
    def own_collate(self) -> bool:
        return self.loader.collate_fn not in (default_collate, default_convert)

    @property
    def start_method(self) -> str:
        return method_of(self.loader)

    def collate(self, samples: list[Any]) -> Any:
        return self.loader.collate_fn(samples if self.batches else samples[0])

    def identify(self, key: Any) -> str | int:
        """A sample as a finding lists it: its path, or else its index."""
        return sample_path(self.dataset, key) or (key if isinstance(key, int) else str(key))

    def place(self, method: str = "") -> str:
        """Where the user's own dataset code is, if there is any."""
        method = method or ("__iter__" if self.is_stream else "__getitem__")
        dataset = self.dataset
        if not self.is_stream and not place_of(dataset, method):
            try:
                dataset = locate(dataset, 0)[0]
            except (LookupError, ZeroDivisionError):
                return self.name
        code = place_of(dataset, method)
        return f"{self.name}, {code}" if code else self.name


def place_of(owner: Any, method: str) -> str | None:
    """`data.py:18 Photos.__getitem__`, unless the method is a library's."""
    function = inspect.getattr_static(type(owner), method, None)
    code = getattr(function, "__code__", None)
    if code is None or not is_user_file(code.co_filename):
        return None
    name = code.co_qualname.rpartition("<locals>.")[2]
    return f"{short_path(code.co_filename)}:{code.co_firstlineno} {name}"


def samplers_of(loader: DataLoader) -> list[Any]:
    """The samplers that decide a loader's order, outermost first."""
    found: list[Any] = []
    sampler: Any = loader.batch_sampler if loader.batch_sampler is not None else loader.sampler
    while sampler is not None and len(found) < 8:
        found.append(sampler)
        inner = (v for name, v in attributes(sampler).items() if name.endswith("sampler"))
        sampler = next(inner, None)
    return found


@dataclass
class ProbeResults:
    """What a probe found, and what it could not look at."""

    findings: list[Finding] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def report(
        self,
        kind: str,
        severity: Severity,
        where: str,
        evidence: str,
        fix: str,
        samples: Any = (),
        details: dict[str, Any] | None = None,
    ) -> None:
        groups = [sample if isinstance(sample, list) else [sample] for sample in samples]
        self.findings.append(
            Finding(kind, severity, where, evidence, fix, samples=groups, details=details or {})
        )

    def skip(self, split: Split, what: str) -> None:
        self.skipped.append(f"{split.name}: {what}.")

    def has(self, kind: str) -> bool:
        return any(finding.kind == kind for finding in self.findings)


class ProbeDeadline:
    """A probe's time budget. Asking it also tells the parent that the probe is alive."""

    def __init__(self, seconds: float) -> None:
        self._beat = time.monotonic()
        self._end = self._beat + seconds

    def is_up(self) -> bool:
        now = time.monotonic()
        if now - self._beat > 0.2:
            self._beat = now
            heartbeat()
        return now > self._end
