"""`stoker verify`."""

import argparse

from stoker.cli import numbers
from stoker.cli.outputs import add_outputs, write_outputs
from stoker.cli.target import add_target


def configure(parser: argparse.ArgumentParser) -> None:
    help = "the time limit for all loaders together; by default 45"
    parser.add_argument("--seconds", type=numbers.count, metavar="N", help=help)
    add_outputs(parser)
    add_target(parser)


def main(args: argparse.Namespace) -> int:
    from stoker.api.open_target import on_target
    from stoker.api.verify import verify

    result = on_target(args.target, lambda target: verify(target, args.seconds))
    write_outputs(result, args)
    return int(result.data["same"] is False)
