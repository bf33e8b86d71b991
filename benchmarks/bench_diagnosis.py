"""Planted causes, their sound twins, and the predicted gain beside the measured one."""

import multiprocessing
import os
from contextlib import suppress

import stoker
from benchmarks import planted_libraries  # noqa: F401  It adds its cases.
from benchmarks.common import report, wanted
from benchmarks.planted import CASES


def _profile(function, fixed, line):
    with (
        stoker.profile(quiet=not os.environ.get("STOKER_BENCH_ONLY")) as result,
        suppress(RuntimeError),
    ):
        function(fixed)
    loader = result.loaders[0]
    findings = [dict(finding) for finding in result.findings if finding.severity != "note"]
    line.send(
        (
            [(f["kind"], f["where"], f["predicted_speedup"]) for f in findings],
            loader.wait.mean + loader.step.mean if loader.batches else None,
        )
    )


def profiled(function, fixed):
    """In a process of its own: the warnings and errors, and the seconds for a batch."""
    context = multiprocessing.get_context("fork")
    near, far = context.Pipe()
    process = context.Process(target=_profile, args=(function, fixed, far))
    process.start()
    far.close()
    answer = near.recv()
    process.join()
    return answer


def main():
    stoker.profile()
    named, false, close = [], [], []
    for name, (function, kind, place, sound) in CASES.items():
        if not wanted(name):
            continue
        (findings, before), (left, after) = profiled(function, False), profiled(function, True)
        found, where, gain = findings[0] if findings else (None, "", None)
        named.append(found == kind and place in where)
        false += left if sound else []
        line = f"{name:<32}{'ok' if named[-1] else 'MISSED':<7}{found} at {where}"
        if gain and found == kind:
            close.append(abs(gain * after / before - 1) <= 0.15)
            line += f"; predicted {gain:.2f}x, measured {before / after:.2f}x"
        print(line + (f"; the twin draws {left}" if left and sound else ""), flush=True)
    report(
        "The main cause first, with its place", 100 * sum(named) / len(named), at_least=95, unit="%"
    )
    report("Warnings on sound twins", len(false), at_most=0, unit="")
    report("Predicted gain within 15%", 100 * sum(close) / (len(close) or 1), at_least=90, unit="%")


if __name__ == "__main__":
    main()
