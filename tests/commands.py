"""Runs stoker as users do."""

import json
import subprocess
import sys
import textwrap

STOKER = [sys.executable, "-m", "stoker"]
#: Many scripts have no `__main__` guard, which Python 3.14's default start method would need.
FORK = "import multiprocessing; multiprocessing.set_start_method('fork', force=True)"
HEADER = f"import os, sys, time, torch; {FORK}\nfrom torch.utils.data import *\n"


def script(folder, text, name="train.py"):
    (folder / name).write_text(HEADER + textwrap.dedent(text))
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
