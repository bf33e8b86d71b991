"""What to record. `stoker run` passes it to each process of the job through the environment."""

import json
import os
import time
from dataclasses import asdict, dataclass, field
from typing import Any

from stoker.script import startup_path

VARIABLE = "STOKER_RUN"
#: While a file of this name is in the folder, every process saves as often as it can.
FLUSH = "flush"
STALL_THRESHOLD = 0.005


@dataclass(frozen=True)
class RecordOptions:
    stall_threshold: float = STALL_THRESHOLD
    #: Where each process saves its record as it runs.
    folder: str | None = None
    #: The arguments for `stoker.enable`, if it is to be called.
    engine: dict[str, Any] | None = None
    batches: int | None = None
    seconds: float | None = None
    profile: bool = True
    #: What followed `stoker run`, with ARGS in place of the arguments, which may hold secrets.
    command: str | None = None
    #: When the run began, in nanoseconds. It tells runs apart that share a folder.
    launch: int = field(default_factory=time.time_ns)

    def environment(self) -> dict[str, str]:
        """This process's, changed so that any Python that is started in it records."""
        return os.environ | {"PYTHONPATH": startup_path(), VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def inherited(cls) -> "RecordOptions":
        return cls(**json.loads(os.environ[VARIABLE]))
