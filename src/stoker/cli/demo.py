"""`stoker demo`."""

import argparse

from stoker.cli.outputs import add_outputs, write_outputs


def configure(parser: argparse.ArgumentParser) -> None:
    add_outputs(parser)
    parser.add_argument(
        "folder", metavar="IMAGE_FOLDER", nargs="?", help="class folders of images to use"
    )


def main(args: argparse.Namespace) -> int:
    from stoker.api.demo import demo

    demo(args.folder, lambda result: write_outputs(result, args))
    return 0
