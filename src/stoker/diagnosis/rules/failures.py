"""Workers that die or hang."""

from collections.abc import Iterator

from stoker import units
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.findings import Finding
from stoker.record.health_schema import FailedFetch, Hang, Unpicklable

#: A hang that ended by itself is reported from this long.
LONG_HANG_SECONDS = 60.0
_VIEWS = ("dict_keys", "dict_values", "dict_items", "odict_keys", "odict_values", "generator")


def _deaths(loop: LoopStats) -> Iterator[Finding]:
    for death in loop.loader["deaths"][:3]:
        at, samples = _sample(death)
        kills = f" The cgroup counts {death['oom_kills']} out-of-memory kills."
        fix = "Look at that sample."
        if death["cause"] == "SIGKILL":
            fix = (
                "That is usually the kernel, out of memory: use fewer workers or less prefetching."
            )
        yield loop.finding(
            "worker-death",
            "error",
            loop.facts.get("dataset", loop.name),
            f"A worker ended by {death['cause']}{at}." + kills * bool(death["oom_kills"]),
            f"{fix} stoker.DataLoader replaces a dead worker and goes on.",
            samples=samples,
        )


def _hang(loop: LoopStats) -> Finding | None:
    hang = loop.loader["hang"]
    if not hang or (hang["resolved"] and hang["seconds"] < LONG_HANG_SECONDS):
        return None
    if lost := hang.get("unpicklable"):
        return _lost_batch(loop, hang, lost)
    at, samples = _sample(hang)
    stack = "\n".join((hang["stack"] or "").splitlines()[:7])
    return loop.finding(
        "worker-hang",
        "warning" if hang["resolved"] else "error",
        loop.facts.get("dataset", loop.name),
        f"Worker {hang['worker']} was stuck{at} for "
        f"{units.duration(hang['seconds'])}.\n{stack}".strip(),
        "If it waits for a lock or a thread pool from before the fork, "
        'use multiprocessing_context="spawn". '
        "If it reads, give the read a timeout.",
        samples=samples,
        details={"stack": hang["stack"]},
    )


def _lost_batch(loop: LoopStats, hang: Hang, lost: Unpicklable) -> Finding:
    is_view = lost["type"] in _VIEWS
    return loop.finding(
        "worker-hang",
        "error",
        loop.facts.get("collate") or loop.facts.get("dataset", loop.name),
        f"Worker {hang['worker']} can't pickle {lost['field']}, a {lost['type']}: {lost['error']}. "
        "torch drops such a batch, and the loop waits for it for ever.",
        ("Wrap it in list()." if is_view else "Leave it out of the batch, or return plain data.")
        + " With num_workers=0 nothing is pickled.",
        details=dict(lost),
    )


def _sample(fault: FailedFetch) -> tuple[str, list[list[str | int]]]:
    """Words that name the sample, and the finding's `samples`."""
    if (index := fault.get("index")) is None:
        return "", []
    path = f" ({fault['path']})" if fault["path"] else ""
    return f" at index {index}{path}", [[fault["path"] or index]]


RULES = (
    Rule(_deaths, is_about_speed=False),
    Rule(_hang, is_about_speed=False),
)
