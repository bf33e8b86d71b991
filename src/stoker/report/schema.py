"""The results that the other commands give, schema 1. `diagnosis/schema.py` has a run's.

A key may be added, as NotRequired, but none may change. A dataclass in here is a `saved.Fields`
by the time that a view gets it, so its fields can be read as attributes, but it has no methods.
"""

from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from stoker.findings import Finding

if TYPE_CHECKING:  # A saved result opens without torch.
    from stoker.integrity.pipeline.preview import Preview
    from stoker.storage.comparing import FormatResult as FormatResult
    from stoker.storage.writing.source import RowRange
    from stoker.tuning.trial import Trial as Trial
    from stoker.verification.comparison import Difference as Difference
    from stoker.verification.outcome import Outcome as Outcome

#: A loader's arguments, by name.
Arguments = dict[str, Any]


class BenchData(TypedDict):
    target: str
    best: Arguments
    #: A position in `trials`.
    chosen: int
    trials: list["Trial"]
    notes: NotRequired[list[str]]


class TuneData(BenchData):
    step: float | None
    before: Arguments
    #: Of `best` over `before`. None if the loader fails as it is set.
    speedup: float | None
    spread: float | None
    keeps_up: bool
    stoker_speedup: float | None


class VerifyData(TypedDict):
    target: str
    same: bool | None
    reason: str | None
    difference: "Difference | None"
    speedup: float | None
    cold_speedup: float | None
    loaders: list["Outcome"]


class CheckedSplit(TypedDict):
    name: str
    role: str | None
    samples_seen: int


class CheckData(TypedDict):
    splits: list[CheckedSplit]
    #: By split and class.
    class_counts: dict[str, dict[str, int]]
    preview: "Preview | None"
    #: What was not checked, and why.
    skipped: list[str]
    #: The checks that ran, a line for each kind of data.
    checks: NotRequired[list[str]]
    #: Each kind of file and each field that no check looked at.
    unexamined: NotRequired[list[str]]
    #: What was read besides images, by a singular noun: "box", "mask", "recording" or "row".
    counts: NotRequired[dict[str, int]]
    #: Some images with their boxes or masks drawn on them: a data URL and a caption for each.
    examples: NotRequired[list[tuple[str, str]]]
    #: How many images were scanned, and how many of them had no saved scan and were decoded.
    images: int
    decoded: int
    #: Data URLs, by the names in the findings' `samples`.
    thumbnails: dict[str, str]
    findings: list[Finding]


class Recommendation(TypedDict):
    format: str | None
    compression: str | None


class FormatsData(TypedDict):
    source: str
    #: How many samples were measured, of how many.
    samples: int
    rows: int
    #: The key in each result's `speeds` that decided.
    judged_by: str
    #: The first is the dataset as it is. `chosen` is a position in them.
    results: list["FormatResult"]
    chosen: int
    speedup: float | None
    #: None if the present format is fine.
    recommendation: Recommendation | None
    command: str | None


class PackedSplit(TypedDict):
    source: str
    path: str
    rows: int
    shards: int
    resumed_rows: int
    bytes: int


class PackData(PackedSplit):
    format: str
    compression: str | None
    level: int | None
    #: Empty if there is only one.
    splits: NotRequired[dict[str, PackedSplit]]
    not_packed: NotRequired[list[str]]
    #: The random transforms that are not in the pack, and by range of rows if they differ.
    left_out: list[str]
    runs: NotRequired[list["RowRange"]]
    seconds: float
