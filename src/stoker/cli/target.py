"""TARGET, which means the same in every command."""

import argparse
from typing import Any

HELP = (
    "a training script with its arguments, module:name (a loader, a dataset or a function that "
    "returns one), or a data path. stoker's own options come before it"
)


def add_target(parser: argparse.ArgumentParser, help: str = HELP) -> None:
    """Make `args.target` the list of the target's words. Add no positional argument after it."""
    if help.startswith(HELP):  # The target may be a data path.
        about = "read only these columns of a data file, a pack or a folder of parts"
        parser.add_argument("--columns", dest="target", metavar="A,B", action=_Words, help=about)
    rest: dict[str, Any] = {"nargs": argparse.REMAINDER, "action": _Words}
    parser.add_argument("-m", dest="target", help="run a module in a script's place", **rest)
    parser.add_argument("target", metavar="TARGET", help=help, **rest)


class _Words(argparse.Action):
    def __call__(self, parser: Any, args: Any, words: Any, option: str | None = None) -> None:
        words = [words] if isinstance(words, str) else words[1:] if words[:1] == ["--"] else words
        args.target = [*(args.target or ()), *([option] if option else ()), *words]
