"""`stoker pack`."""

import argparse
import os

from stoker.cli import numbers
from stoker.cli.outputs import add_outputs, write_outputs
from stoker.cli.target import HELP, add_target
from stoker.errors import StokerError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", default="npy", choices=("npy", "hdf5", "parquet", "tar", "files"))
    add("--compression", choices=("none", "gzip", "zstd"))
    add("--level", type=int, metavar="N", help="the compression level")
    add("--max-side", type=numbers.count, metavar="N", help="shrink images to N pixels at most")
    add("--images-only", action="store_true", help="no other field depends on image size")
    help = "resume without reading again what an earlier run packed"
    add("--assume-unchanged", action="store_true", help=help)
    add("--force", action="store_true", help="replace a pack that is there")
    add("--cluster", metavar="ADDRESS", help="pack on this Dask cluster")
    add_outputs(parser)
    add_target(parser, f"{HELP}. Last comes OUT, the pack's folder")


def main(args: argparse.Namespace) -> int:
    from stoker.api.open_target import on_target
    from stoker.api.pack import pack

    if len(args.target) < 2 or args.target[-1].startswith("-"):
        raise StokerError("give stoker's options, then TARGET, then the pack's folder")
    *words, out = args.target
    names = (
        "format",
        "compression",
        "level",
        "max_side",
        "images_only",
        "assume_unchanged",
        "force",
        "cluster",
    )
    options, out = {name: getattr(args, name) for name in names}, os.path.abspath(out)
    write_outputs(on_target(words, lambda target: pack(target, out, **options)), args)
    return 0
