"""`stoker compare`."""

import argparse

from stoker.cli.outputs import add_outputs, write_outputs
from stoker.errors import StokerError


def configure(parser: argparse.ArgumentParser) -> None:
    add_outputs(parser)
    parser.add_argument("first", metavar="A", help="what `stoker run --json` saved")
    parser.add_argument("second", metavar="B", help="the same, for a later run")


def main(args: argparse.Namespace) -> int:
    from stoker.api.load import load
    from stoker.api.run_result import CompareResult
    from stoker.diagnosis.compare import compare_runs

    runs = []
    for path in (args.first, args.second):
        runs.append(data := load(path).data)
        if data["kind"] != "run" or data["data_wait_fraction"] is None:
            raise StokerError(f"{path} is not a run that loaded batches, so it can't be compared")
    write_outputs(CompareResult(compare_runs(*runs)), args)
    return 0
