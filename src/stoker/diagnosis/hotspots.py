"""Hot lines and whole stacks, as a result keeps them."""

from collections import defaultdict

from stoker.diagnosis.classify import plain_name
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.schema import HotLine, StackTimes
from stoker.diagnosis.stages import scales
from stoker.inspection.code import is_user_file, short_path
from stoker.record.frames import SavedFrame

MAX_LINES = 30


def stacks(loop: LoopStats) -> list[StackTimes]:
    """Each with its seconds over the whole run."""
    cpu, blocked = (scale * loop.fetches.totals.batches for scale in scales(loop.fetches))
    return [
        {"frames": [frame[:4] for frame in stack], "cpu": s[0] * cpu, "blocked": s[1] * blocked}
        for stack, s in loop.fetches.stacks.items()
        if stack
    ]


def lines(loop: LoopStats) -> list[HotLine]:
    """Seconds a sample, charged to each stack's innermost line, the user's if it has one."""
    cpu, blocked = (scale / loop.rows for scale in scales(loop.fetches))
    found: dict[SavedFrame, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for stack, seconds in loop.fetches.stacks.items():
        own = [frame for frame in stack if is_user_file(frame.file)]
        for frame in (own or stack)[-1:]:
            spent = found[SavedFrame(*frame[:4])]
            spent[0] += seconds[0] * cpu
            spent[1] += seconds[1] * blocked
    return [
        {
            "where": f"{short_path(frame.file)}:{frame.line}",
            "function": plain_name(frame),
            "source": loop.loader["sources"].get(f"{frame.file}:{frame.line}", ""),
            "cpu": spent[0],
            "blocked": spent[1],
        }
        for frame, spent in sorted(found.items(), key=lambda item: -sum(item[1]))[:MAX_LINES]
    ]
