"""Starts recording in a process that `stoker run` launched, once it has imported torch."""

from stoker.loader.swap import swap_in
from stoker.record import hooks
from stoker.record.options import RecordOptions
from stoker.record.recorder import Recorder


def start_recording() -> None:
    options = RecordOptions.inherited()
    if options.fast:
        swap_in()
    hooks.push(Recorder(options))
