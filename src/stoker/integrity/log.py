"""Collects what the checks of files find, and what they looked at."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stoker.findings import Finding, Severity
from stoker.units import count

NAMES_SHOWN = 5


class Fault(NamedTuple):
    """One thing that can be wrong with a sample. All samples that have it make one finding."""

    kind: str
    severity: Severity
    noun: str
    #: Follows the count: "Found 3 images *with no mask*."
    what: str
    fix: str


class _Case(NamedTuple):
    where: str
    names: list[str | int]
    reason: str


@dataclass
class CheckLog:
    """Most fields are those of `report.schema.CheckData`."""

    findings: list[Finding] = field(default_factory=list)
    checks: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    unexamined: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    rows_by_split: dict[str, int] = field(default_factory=dict)
    class_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    thumbnails: dict[str, str] = field(default_factory=dict)
    examples: list[tuple[str, str]] = field(default_factory=list)
    cases: dict[Fault, list[_Case]] = field(default_factory=lambda: defaultdict(list))

    def add(self, fault: Fault, where: str, names: Sequence[str | int], reason: str = "") -> None:
        """`names` are one sample's files, or its index."""
        self.cases[fault].append(_Case(where, list(dict.fromkeys(names)), reason))

    def all_findings(self) -> list[Finding]:
        return [*self.findings, *(_finding(*pair) for pair in self.cases.items())]


def _finding(fault: Fault, cases: list[_Case]) -> Finding:
    evidence = f"Found {count(len(cases), fault.noun)} {fault.what}."
    splits = [[case.where] * len(case.names) for case in cases]
    details: dict[str, object] = {"noun": fault.noun, "splits": splits}
    if reason := cases[0].reason:
        evidence += f" {'In the first, ' + reason if len(cases) > 1 else _capital(reason)}."
        details["reasons"] = [case.reason for case in cases]
    where, samples = listed(case.where for case in cases), [case.names for case in cases]
    return Finding(fault.kind, fault.severity, where, evidence, fault.fix, None, samples, details)


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def listed(names: Iterable[object], most: int = NAMES_SHOWN) -> str:
    """Such as "a, b and c", or "a, b and 7 more". Each is named once."""
    words = list(dict.fromkeys(map(str, names)))
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
