"""The `stoker` command. Each subcommand is a module with `configure(parser)` and `main(args)`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from stoker import __version__
from stoker.errors import StokerError

COMMANDS = {
    "demo": "see stoker find and remove a stall",
    "run": "run a training script and say why it waits for data",
    "verify": "check that stoker gives your loader's batches, and how much faster",
    "bench": "time a loader under several settings",
    "tune": "find the cheapest settings that keep up with training",
    "check": "check that the model gets the right data",
    "formats": "measure storage formats on your data",
    "pack": "convert a dataset to a storage format",
    "report": "show a saved result",
    "compare": "say what changed between two saved runs",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise StokerError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _Parser(prog="stoker", description="Keep the accelerator fed.")
    parser.add_argument("--version", action="version", version=f"stoker {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        subparser = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if words[:1] == [name]:
            command = import_module(f"stoker.cli.{name}")
            command.configure(subparser)
    try:
        args = parser.parse_args(words)
        return command.main(args)
    except (StokerError, OSError) as error:
        from stoker.report.terminal import printable

        print(f"stoker: {printable(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
