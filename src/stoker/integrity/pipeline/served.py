"""All that the probes have learnt of one split."""

from dataclasses import dataclass, field
from typing import Any

from stoker.integrity.pipeline.fetched import FetchedSamples
from stoker.integrity.pipeline.rows import Rows
from stoker.integrity.pipeline.spatial.survey import Survey
from stoker.integrity.pipeline.split import Split


@dataclass
class ServedSamples:
    """What a split gives."""

    split: Split
    #: Those of the first epoch, in order, then those that only later epochs serve.
    keys: list[Any] = field(default_factory=list)
    fetched: FetchedSamples = field(default_factory=FetchedSamples)
    survey: Survey = field(default_factory=Survey)
    rows: Rows = field(default_factory=Rows)
    #: The checks that ran to their end, and the fields that the checks of batches read.
    checks: list[str] = field(default_factory=list)
    batch_fields: list[str] = field(default_factory=list)
