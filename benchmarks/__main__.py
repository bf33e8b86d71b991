"""Runs each `bench_NAME.py`, or those named, one at a time in a process of its own."""

import subprocess
import sys
from pathlib import Path

names = sys.argv[1:] or sorted(
    file.stem.removeprefix("bench_") for file in Path(__file__).parent.glob("bench_*.py")
)
failed = False
for name in names:
    print(f"\n== {name}", flush=True)
    failed |= subprocess.call([sys.executable, "-Wignore", "-m", f"benchmarks.bench_{name}"]) != 0
sys.exit(failed)
