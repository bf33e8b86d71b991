"""`--json` and `--html`, which every command that measures takes."""

import argparse
import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from stoker.api.result import Result


def add_outputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", type=output_file, help="save the result as JSON")


def output_file(text: str) -> Path:
    """Refuse a bad path before the work. Absolute, as a script may change directory."""
    path = Path(text).absolute()
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a folder; name a file")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {path.parent} does not exist")
    return path


def deliver(result: "Result", args: argparse.Namespace, file: IO[str] | None = None) -> None:
    """Write the files that were asked for, and print the report."""
    if args.json:
        result.save(args.json)
    result.show(file or sys.stdout)
