"""A finding: one thing that is slow or wrong, with its place, its proof and its fix."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    where: str
    evidence: str
    fix: str
    predicted_speedup: float | None = None
    #: Groups of paths, or of indices where no path is known.
    samples: list[list[str | int]] = field(default_factory=list)
    #: Plain data that is particular to the kind, such as each group's similarity.
    details: dict[str, Any] = field(default_factory=dict)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Most important first: by severity, then by predicted gain, then as given."""
    return sorted(
        findings, key=lambda f: (SEVERITIES.index(f.severity), -(f.predicted_speedup or 0))
    )
