"""`stoker compare`."""

import argparse

from stoker.cli.outputs import add_outputs, deliver
from stoker.errors import StokerError


def configure(parser: argparse.ArgumentParser) -> None:
    add_outputs(parser)
    parser.add_argument("first", metavar="A", help="what `stoker run --json` saved")
    parser.add_argument("second", metavar="B", help="the same, for a later run")


def main(args: argparse.Namespace) -> int:
    from stoker.api.load import load
    from stoker.api.result import Result
    from stoker.diagnosis.changes import changes

    runs = []
    for path in (args.first, args.second):
        runs.append(data := load(path).data)
        if data["kind"] != "run" or data["data_wait_fraction"] is None:
            raise StokerError(f"{path} is not a run that loaded batches, so it can't be compared")
    deliver(Result({"kind": "compare"} | changes(*runs)), args)
    return 0
