"""`stoker report`."""

import argparse

from stoker.cli.outputs import add_exports, add_outputs, write_outputs


def configure(parser: argparse.ArgumentParser) -> None:
    add_outputs(parser)
    add_exports(parser)
    parser.add_argument("file", metavar="FILE", help="a saved result, or a folder of records")


def main(args: argparse.Namespace) -> int:
    from stoker.api.load import load

    write_outputs(load(args.file), args)
    return 0
