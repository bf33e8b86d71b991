"""Starts recording in a process that `stoker run` launched, once it has imported torch."""

from stoker.loader.swap import enable
from stoker.record import hooks
from stoker.record.options import RecordOptions
from stoker.record.recorder import Recorder


def start_recording() -> None:
    options = RecordOptions.inherited()
    if options.engine is not None:
        enable(**options.engine)
    if options.profile:
        hooks.push(Recorder(options))
