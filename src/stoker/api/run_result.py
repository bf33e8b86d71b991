"""The result of a profiled run, and of comparing two."""

import os
from collections.abc import Iterable
from pathlib import Path

from stoker.api.result import Result
from stoker.diagnosis.run import diagnose
from stoker.diagnosis.schema import CompareData, Part, RunData, durations
from stoker.record.schema import Record
from stoker.report import exports


class CompareResult(Result[CompareData]):
    kind = "compare"


class RunResult(Result[RunData]):
    kind = "run"

    @classmethod
    def of(cls, records: Iterable[Record]) -> "RunResult":
        return cls(diagnose(records))

    @property
    def data_times(self) -> list[float]:
        """Each batch's wait in seconds, for the loader that waited longest."""
        return self._times("wait")

    @property
    def step_times(self) -> list[float]:
        return self._times("step")

    def _times(self, part: Part) -> list[float]:
        return next(
            (durations(each, part)["times"] for each in self.data["loaders"] if each["batches"]), []
        )

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """For Perfetto."""
        exports.write_trace(self.data, Path(path))

    def save_speedscope(self, path: str | os.PathLike[str]) -> None:
        exports.write_speedscope(self.data, Path(path))

    def save_pstats(self, path: str | os.PathLike[str]) -> None:
        exports.write_pstats(self.data, Path(path))
