"""`--json` and `--html`, which every command that measures takes."""

import argparse
import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING

from stoker.errors import StokerError

if TYPE_CHECKING:
    from stoker.api.result import Result


EXPORTS = {
    "trace": "a timeline for Perfetto",
    "speedscope": "the sampled stacks for speedscope",
    "pstats": "the sampled stacks for pstats or snakeviz",
}


def add_outputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", type=output_file, help="save the result as JSON")
    parser.add_argument("--html", metavar="FILE", type=output_file, help="save it as one web page")


def add_exports(parser: argparse.ArgumentParser) -> None:
    for name, what in EXPORTS.items():
        parser.add_argument(f"--{name}", metavar="FILE", type=output_file, help=f"save {what}")


def output_file(text: str) -> Path:
    """Refuse a bad path before the work. Absolute, as a script may change directory."""
    path = Path(text).absolute()
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a folder; name a file")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {path.parent} does not exist")
    return path


def write_outputs(
    result: "Result[object]", args: argparse.Namespace, file: IO[str] | None = None
) -> None:
    """Write the files that were asked for, and print the report."""
    exports = {name: path for name in EXPORTS if (path := getattr(args, name, None))}
    if exports and result.kind != "run":
        raise StokerError(f"--{min(exports)} needs the result of `stoker run`")
    result.show(file or sys.stdout)
    if args.json:
        result.save_json(args.json)
    if args.html:
        result.save_html(args.html)
    for name, path in exports.items():
        getattr(result, f"save_{name}")(path)
