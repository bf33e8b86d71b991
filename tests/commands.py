"""Runs stoker as users do."""

import json
import subprocess
import sys
import textwrap

STOKER = [sys.executable, "-m", "stoker"]
#: For a script that starts workers with no `__main__` guard, as only fork allows.
FORK = "import multiprocessing; multiprocessing.set_start_method('fork', force=True)"
HEADER = "import os, sys, time, torch{}\nfrom torch.utils.data import *\n"


def script(folder, text, name="train.py"):
    """With a `__main__` guard, it runs under Python's own default start method."""
    header = HEADER.format("" if "__main__" in text else f"; {FORK}")
    (folder / name).write_text(header + textwrap.dedent(text))
    return name


def stoker(folder, *words, **options):
    return subprocess.run(
        [*STOKER, *map(str, words)], cwd=folder, capture_output=True, text=True, **options
    )


def measured(folder, command, *words):
    """The finished process, and what --json saved."""
    done = stoker(folder, command, "--json", "out.json", *words)
    assert (folder / "out.json").exists(), done.stderr
    return done, json.loads((folder / "out.json").read_text())


def kinds(data):
    return [finding["kind"] for finding in data["findings"] if finding["severity"] != "note"]


def contents(folder):
    """The bytes of each file in it, by path. None for a folder or a link."""
    return {
        str(path.relative_to(folder)): None
        if path.is_symlink() or path.is_dir()
        else path.read_bytes()
        for path in folder.rglob("*")
        if "__pycache__" not in path.parts
    }
