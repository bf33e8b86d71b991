"""The flags of `stoker run` that stand for `stoker.enable` and its options."""

import argparse
import os

from stoker.errors import StokerError

NAMES = ("num_workers", "threads", "cache", "cache_dir", "cache_dir_size")


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("stoker's engine", "Each of these implies --fast.").add_argument
    add("--fast", action="store_true", help="run the script's loaders on stoker's engine")
    add("--workers", dest="num_workers", type=_count, metavar="N", help="a count, or auto")
    add("--threads", type=_threads, metavar="N", help="fetches at once in a worker, or auto")
    add("--cache", type=_cache, metavar="SIZE", help="memory for decoded data: 8GB, or off")
    add("--cache-dir", type=_folder, metavar="FOLDER", help="keep decoded data there too")
    add("--cache-dir-size", type=_size, metavar="SIZE", help="the most that this folder may hold")
    add("--no-profile", action="store_true", help="measure nothing, and print no report")


def engine_options(args: argparse.Namespace) -> dict[str, int | str] | None:
    """The arguments for `stoker.enable`, or None if the loaders are to stay as they are."""
    given = {name: value for name in NAMES if (value := getattr(args, name)) is not None}
    return given if given or args.fast or args.no_profile else None


def _folder(text: str) -> str:
    """Absolute, as a script may change directory. A shell leaves the `~` of `--cache-dir=~/x`."""
    return os.path.abspath(os.path.expanduser(text))


def _count(text: str) -> int | str:
    if text.lower() != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number nor auto")
    return int(text) if text.isdecimal() else "auto"


def _threads(text: str) -> int | str:
    from stoker.loader.limits import MAX_THREADS

    if isinstance(count := _count(text), int) and count > MAX_THREADS:
        raise argparse.ArgumentTypeError(f"{text} is more than the limit, {MAX_THREADS}")
    return count


def _size(text: str) -> int:
    from stoker.cache.budget import parse_size

    try:
        return parse_size(text)
    except StokerError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 8GB") from None


def _cache(text: str) -> int:
    return False if text.lower() in ("off", "false", "no", "none") else _size(text)
