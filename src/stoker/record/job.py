"""Makes this process a part of the job that `stoker run` records."""

from stoker.loader.swap import swap_in
from stoker.record import hooks
from stoker.record.options import Options
from stoker.record.recorder import Recorder


def join() -> None:
    options = Options.inherited()
    if options.fast:
        swap_in()
    hooks.push(Recorder(options))
