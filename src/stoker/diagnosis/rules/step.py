"""Python in the training step that is no part of the model: a metric, logging, post-processing."""

import re
from dataclasses import replace

from stoker import units
from stoker.diagnosis import libraries, limits
from stoker.diagnosis.classify import StackLabel, plain_name
from stoker.diagnosis.libraries import library_of, path_of, role_of
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.rule import Rule
from stoker.diagnosis.stages import Stage
from stoker.findings import Finding
from stoker.record.fetch_stats import FetchStats
from stoker.record.frames import Stack

#: One function is a cause from this share of the step, and these seconds in all.
STEP_SHARE, LEAST_SECONDS = 0.3, 0.3
#: `_contextlib` is the wrapper of `@torch.no_grad()`, which metrics often have.
_TORCH_BESIDE_THE_MODEL = re.compile(
    r"torch/(serialization|utils/(tensorboard|_contextlib)|_tensor)"
)
#: A line with no frame below it that computes with torch, or waits for the GPU.
_MODEL_LINE = re.compile(r"\b(torch|F)\.|@|\bloss\w* *[-+]?=")
_WAITS_FOR_GPU = re.compile(r"\.(item|cpu|tolist|to|cuda)\(|\b(float|int|if|print)\b")


def _slow_step(loop: LoopStats) -> Finding | None:
    if "steps" not in loop.loader or loop.loader["aside"]:
        return None
    stacks = FetchStats.from_json(loop.loader["steps"]).stacks
    stages: dict[str, Stage] = {}
    for stack, (awake, asleep) in stacks.items():
        # A thread that computes is seen asleep at times, as it waits for the sampler's GIL.
        cpu = awake + asleep if awake > asleep else awake
        own = [frame for frame in stack if not path_of(frame)]
        if cpu and own and not _is_model(loop, stack[stack.index(own[0]) :]):
            name = plain_name(own[-1])
            stage = stages.setdefault(name, Stage("code", name))
            stage.add(stack, StackLabel("code", name, own[-1]), cpu, 0.0)
    if not stages or (stage := max(stages.values(), key=lambda each: each.cpu)).cpu < LEAST_SECONDS:
        return None
    share = stage.cpu / sum(map(sum, stacks.values()))
    of_loop = share * (1 - loop.fraction)
    if share < STEP_SHARE or of_loop < limits.SIGNIFICANT:
        return None
    return _finding(loop, stage, share, of_loop)


def _finding(loop: LoopStats, stage: Stage, share: float, of_loop: float) -> Finding:
    step, frame = loop.costs.step, stage.frame
    fix = libraries.advice("slow-step", stage.library) or (
        "Run it less often, such as once an epoch or on validation only, or on whole tensors."
    )
    name = "The loop's own code" if stage.name == "<module>" else stage.name
    return loop.finding(
        "slow-step",
        "warning",
        stage.where,
        f"{name} takes {units.duration(share * step)} of each {units.duration(step)} step, "
        f"on the CPU and outside the model.{stage.inner_words}{stage.path_words}",
        fix,
        # A GPU may be at work meanwhile.
        predicted_speedup=None if _on_device(loop) else _gain(loop, share, of_loop),
        details={"source": frame and loop.classifier.calls.source(frame), "path": stage.path},
    )


def _gain(loop: LoopStats, share: float, of_loop: float) -> float:
    """With a shorter step, the loader may be the limit."""
    costs = loop.costs
    after = replace(
        costs, step=costs.step * (1 - share), step_cpu=max(0.0, costs.step_cpu - share * costs.step)
    )
    return min(1 / max(1 - of_loop, 0.01), loop.whole_gain(after))


def _is_model(loop: LoopStats, frames: Stack) -> bool:
    """`frames` start at the user's first."""
    if "metric" in map(role_of, frames):
        return False
    for frame in frames:
        is_torch = library_of(frame) == "torch" and not _TORCH_BESIDE_THE_MODEL.match(
            path_of(frame)
        )
        if is_torch or frame.function.rpartition(".")[2] in ("forward", "backward"):
            return True
    source = "" if path_of(frames[-1]) else loop.classifier.calls.source(frames[-1])
    return bool(_MODEL_LINE.search(source) or (_on_device(loop) and _WAITS_FOR_GPU.search(source)))


def _on_device(loop: LoopStats) -> bool:
    return bool((series := loop.loader["series"]) and series["on_device"])


RULES = (Rule(_slow_step),)
