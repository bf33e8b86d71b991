"""`stoker tune`."""

import argparse

from stoker.cli import numbers
from stoker.cli.outputs import add_outputs, write_outputs
from stoker.cli.target import add_target


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--step", type=numbers.seconds, metavar="S", help="the training step's seconds for a batch")
    add(
        "--batch-sizes",
        type=numbers.counts,
        default=(),
        metavar="N,N",
        help="choose one of these too",
    )
    add_outputs(parser)
    add_target(parser)


def main(args: argparse.Namespace) -> int:
    from stoker.api.open_target import on_target
    from stoker.api.tune import tune

    write_outputs(
        on_target(args.target, lambda t: tune(t, args.step, batch_sizes=args.batch_sizes)), args
    )
    return 0
