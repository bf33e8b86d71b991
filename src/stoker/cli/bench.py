"""`stoker bench`."""

import argparse
import ast
from typing import Any

from stoker.cli import numbers
from stoker.cli.outputs import add_outputs, write_outputs
from stoker.cli.target import add_target


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workers", "--num-workers", type=numbers.counts, metavar="N,N", help="the counts to try")
    help = "how many to time; by default 100, or as many as fit in 10 seconds"
    add("--batches", "--n-batches", type=numbers.count, metavar="N", help=help)
    help = "another argument to vary, such as batch_size=32,64; it may be repeated"
    add("--grid", type=_axis, action="append", default=[], metavar="NAME=A,B", help=help)
    add_outputs(parser)
    add_target(parser)


def _axis(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.partition("=")
    try:
        return name, list(ast.literal_eval(f"[{values}]"))
    except (ValueError, SyntaxError):
        raise argparse.ArgumentTypeError(f"{text!r} is not like batch_size=32,64") from None


def main(args: argparse.Namespace) -> int:
    from stoker.api.bench import bench
    from stoker.api.open_target import on_target

    grid = dict(args.grid)
    write_outputs(
        on_target(args.target, lambda t: bench(t, args.workers, args.batches, grid=grid)), args
    )
    return 0
