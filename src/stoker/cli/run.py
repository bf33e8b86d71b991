"""`stoker run`."""

import argparse
import os
import signal
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from stoker import units
from stoker.cli import numbers
from stoker.cli.engine_options import add_engine_options, engine_options
from stoker.cli.outputs import EXPORTS, add_exports, add_outputs, write_outputs
from stoker.cli.target import add_target
from stoker.errors import StokerError
from stoker.record.options import STALL_THRESHOLD, RecordOptions

if TYPE_CHECKING:
    from stoker.api.run_result import RunResult

#: Keeping --json and --live up to date may use this share of the time.
REFRESH_SHARE = 0.005
NEED_A_PROFILE = ("batches", "seconds", "max_wait", "live", "record", "json", "html", *EXPORTS)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--batches", type=numbers.count, metavar="N", help="stop after N batches of one loader")
    add("--seconds", type=numbers.seconds, metavar="S", help="stop S seconds after loading starts")
    add(
        "--stall-threshold",
        type=numbers.seconds,
        default=STALL_THRESHOLD,
        metavar="S",
        help="a longer wait for one batch counts as a stall",
    )
    add("--max-wait", type=numbers.share, metavar="SHARE", help="exit with 1 if the wait is more")
    add("--live", action="store_true", default=None, help="show the wait while it runs")
    add("--record", metavar="FOLDER", help="keep each process's record there, for `stoker report`")
    add_outputs(parser)
    add_engine_options(parser)
    add_exports(parser)
    add_target(parser, "a script, or a program such as torchrun, with its arguments")


def main(args: argparse.Namespace) -> int:
    from stoker.record.launch import command_of, launch, shown_command

    command = command_of(args.target)
    asked = [name for name in NEED_A_PROFILE if getattr(args, name) is not None]
    if args.no_profile and asked:
        raise StokerError(f"--{asked[0].replace('_', '-')} needs a profile: leave --no-profile out")
    if args.record:
        os.makedirs(args.record, exist_ok=True)
    with nullcontext(args.record) if args.record else _scratch() as name:
        folder = Path(name).absolute()
        options = RecordOptions(
            args.stall_threshold,
            str(folder),
            engine_options(args),
            args.batches,
            args.seconds,
            not args.no_profile,
            shown_command(args.target),
        )
        records = _RunRecords(folder, args)
        status = launch(command, options, records.refresh)
        if args.no_profile:
            return _exit_like(status)
        result = records.result()
    if status and not result.data["loaders"] and not (args.json or args.html):
        return _exit_like(status)
    write_outputs(result, args, sys.stderr)
    if result.data["stopped_early"]:
        status = 0
    return (
        _exit_like(status)
        if status
        else _check_max_wait(result.data["data_wait_fraction"], args.max_wait)
    )


def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="stoker-run-", ignore_cleanup_errors=True)


class _RunRecords:
    """The records that this run writes into a folder, which may hold older ones."""

    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        from stoker.record.files import all_records_in

        self._folder, self._args, self._due = folder, args, 0.0
        self._older = set(all_records_in(folder))

    def result(self) -> "RunResult":
        from stoker.api.run_result import RunResult
        from stoker.record.files import all_records_in
        from stoker.report import saved

        paths = [path for path in all_records_in(self._folder) if path not in self._older]
        return RunResult.of(map(saved.read_record, paths))

    def refresh(self) -> None:
        """So that --json has a result even if this process is killed."""
        from stoker.record.safety import never_raises

        if (self._args.json or self._args.live) and time.monotonic() >= self._due:
            never_raises(self._refresh)()

    def _refresh(self) -> None:
        from stoker.record.safety import print_line

        cold, start = not self._due, time.process_time()
        result = self.result()
        if self._args.json:
            result.save_json(self._args.json)
        if self._args.live and (fraction := result.data["data_wait_fraction"]) is not None:
            loader = result.data["loaders"][0]
            print_line(
                f"{loader['name']} has waited {fraction:.0%} of the time, with "
                f"{units.count(result.data['n_stalls'] or 0, 'stall')} in "
                f"{units.count(loader['batches'], 'batch', 'batches')}"
            )
        self._due = time.monotonic() + (
            0 if cold else (time.process_time() - start) / REFRESH_SHARE
        )


def _check_max_wait(fraction: float | None, limit: float | None) -> int:
    if limit is None or (fraction is not None and fraction <= limit):
        return 0
    measured = "was not measured" if fraction is None else f"is {fraction:.0%}"
    print(f"stoker: the wait {measured}, and --max-wait allows {limit:.0%}", file=sys.stderr)
    return 1


def _exit_like(status: int) -> int:
    """If a signal ended the script, die of the same one, as shells and schedulers look for it."""
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status
