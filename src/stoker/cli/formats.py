"""`stoker formats`."""

import argparse
import os

from stoker.cli.outputs import add_outputs, write_outputs
from stoker.cli.target import add_target


def configure(parser: argparse.ArgumentParser) -> None:
    help = "a folder on the disk to measure; by default the current one"
    parser.add_argument("--dir", default=".", type=os.path.abspath, metavar="FOLDER", help=help)
    add_outputs(parser)
    add_target(parser)


def main(args: argparse.Namespace) -> int:
    from stoker.api.formats import compare_formats
    from stoker.api.open_target import on_target

    write_outputs(on_target(args.target, lambda target: compare_formats(target, args.dir)), args)
    return 0
