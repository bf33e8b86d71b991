"""Sorts sampled stacks into stages: reading, decoding, each transform, other code, collation."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from stoker.diagnosis import limits
from stoker.inspection.code import library_path, short_path
from stoker.record.fetch_stats import FetchStats
from stoker.record.frames import COLLATE, Frame, Stack

Kind = Literal["read", "decode", "transform", "code", "collate"]

_DECODERS = re.compile(
    r"PIL/(ImageFile|\w+ImagePlugin)\.py|torchvision/io/|imageio/|skimage/io/|soundfile|av/|decord/"
    r"|torchcodec/|torchaudio/(_backend|io|_torchcodec)|audioread/|tifffile/|pydicom/pixel"
    r"|stoker/loader/shortcuts/decoders"
)
_DECODING_LINE = re.compile(r"\b(imread|imdecode|decode_(jpeg|png|image)|VideoCapture)\(")
_READERS = re.compile(
    r"h5py/_hl/(dataset|selections)|zarr/|pyarrow/(parquet|dataset)|gzip|lzma|bz2"
    r"|numpy/lib/_?format"
)
_POOLS = re.compile(r"multiprocessing/|subprocess|concurrent/futures/process|joblib/")
_AUGMENTERS = re.compile(r"\w+/transforms/|albumentations/|kornia/|timm/data/|imgaug/")
_PLUMBING = re.compile(r"torch/(nn/modules/module|utils/data/|utils/_context)|stoker/|<")
#: A step that is named for getting the data is no transform, though a pipeline may call it.
_LOADING_NAME = re.compile(r"(?:^|[._])(?:down)?(?:load|read|fetch|open)|Load|Read")
_TRANSFORMING_LINE = re.compile(r"(transform|augment)\w*\(")


@dataclass
class Stage:
    """Its times are seconds a batch."""

    kind: Kind
    name: str
    cpu: float = 0.0
    blocked: float = 0.0
    #: Whether it is one of torchvision's own transforms.
    is_stock: bool = False
    #: Seconds by the frame that stands for it.
    places: dict[Frame, float] = field(default_factory=lambda: defaultdict(float))
    libraries: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def seconds(self) -> float:
        return self.cpu + self.blocked

    @property
    def frame(self) -> Frame | None:
        return max(self.places, key=self.places.__getitem__, default=None)

    @property
    def line(self) -> str:
        return f"{short_path(self.frame.file)}:{self.frame.line}" if self.frame else ""

    @property
    def where(self) -> str:
        if self.frame is None:
            return self.name
        function = plain_name(self.frame)
        is_named = self.kind != "transform" or self.name in function
        return f"{self.line} {function if is_named else self.name}"


def plain_name(frame: Frame) -> str:
    """Without the comprehensions and enclosing functions in its qualified name."""
    parts = frame.function.split(".<locals>.")
    return next(
        (part for part in reversed(parts) if not part.endswith(("comp>", "expr>"))), parts[0]
    )


def scales(fetches: FetchStats) -> tuple[float, float]:
    """What turns sampled seconds, on the CPU and blocked, into seconds a batch."""
    cpu, blocked = cost(fetches)
    sampled = [sum(seconds[n] for seconds in fetches.stacks.values()) for n in (0, 1)]
    return cpu / (sampled[0] or 1), blocked / (sampled[1] or 1)


def cost(fetches: FetchStats) -> tuple[float, float]:
    """A batch's seconds on the CPU and blocked. The wait for a core is neither."""
    totals = fetches.totals
    if not totals.batches or not totals.probed_wall:
        return 0.0, 0.0
    later = totals.batches - totals.first_batches
    use_later = later >= totals.first_batches  # A first batch also pays for imports and caches.
    wall = (totals.wall - totals.first_wall) / later if use_later else totals.wall / totals.batches
    asleep = max(0.0, totals.probed_wall - totals.cpu - totals.queued)
    return wall * totals.cpu / totals.probed_wall, wall * asleep / totals.probed_wall


def stages_of(fetches: FetchStats, sources: Mapping[str, str]) -> list[Stage]:
    """Slowest first."""
    stages: dict[tuple[Kind, str], Stage] = {}
    cpu_scale, blocked_scale = scales(fetches)
    # A worker that sleeps while its own threads compute is waiting for them, and not for storage.
    asleep = fetches.totals.probed_wall - fetches.totals.cpu - fetches.totals.queued
    reads = not fetches.native_threads or fetches.totals.helper_cpu < limits.HELPING_SHARE * asleep
    for stack, (cpu, blocked) in fetches.stacks.items():
        for seconds, is_blocked in ((cpu * cpu_scale, False), (blocked * blocked_scale, True)):
            if not seconds:
                continue
            kind, name, frame = classify(stack, is_blocked and reads, sources)
            stage = stages.setdefault((kind, name), Stage(kind, name))
            stage.blocked += seconds * is_blocked
            stage.cpu += seconds * (not is_blocked)
            if frame:
                stage.places[frame] += seconds
                stage.is_stock = any(
                    f.owner == name and "torchvision" in _library(f) for f in stack
                )
                below = stack[stack.index(frame) + 1 :]
                stage.libraries[_library(below[0]).split("/")[0] if below else ""] += seconds
    return sorted(stages.values(), key=lambda stage: -stage.seconds)


def classify(
    stack: Stack, blocked: bool, sources: Mapping[str, str]
) -> tuple[Kind, str, Frame | None]:
    def source(frame: Frame) -> str:
        return sources.get(f"{frame.file}:{frame.line}", "")

    if COLLATE in stack:
        return "collate", "collation", _place(stack[stack.index(COLLATE) + 1 :])
    libraries = [_library(frame) for frame in stack]
    decoder = next((n for n, path in enumerate(libraries) if _DECODERS.match(path)), None)
    opens = any(frame.function == "open" and "PIL/" in _library(frame) for frame in stack)
    if decoder is not None or opens or (stack and _DECODING_LINE.search(source(stack[-1]))):
        frame = _place(stack[:decoder])
        return ("read", "reading", frame) if blocked else ("decode", "decoding", frame)
    if transform := _transform(stack, source):
        return "transform", *transform
    frame = _place(stack)
    if any(f.function == "Image.convert" for f in stack) and not blocked:
        return "decode", "decoding", frame
    if (blocked and not any(map(_POOLS.match, libraries))) or any(map(_READERS.match, libraries)):
        return "read", "reading", frame
    if frame is None:
        fused = any("loader/images" in path or "loader/rows" in path for path in libraries)
        return "code", "stoker's kernels" if fused else "the loader itself", None
    return "code", plain_name(frame), frame


def _transform(stack: Stack, source: Callable[[Frame], str]) -> tuple[str, Frame | None] | None:
    frames = [frame for frame in stack if not _PLUMBING.match(_library(frame))]
    # A wrapper around a pipeline is not the step that takes the time.
    frames = frames[max((n for n, f in enumerate(frames[:-1]) if f.is_pipeline), default=0) :]
    for number, (caller, frame) in enumerate(pairwise(frames), 2):
        if frame.is_pipeline or frame.owner == "Lambda" or frame.function.endswith("comp>"):
            continue
        if _LOADING_NAME.search(frame.owner or plain_name(frame).rpartition(".")[2]):
            continue
        if _is_own_step(frame) and any(map(_is_own_step, frames[number:])):
            continue  # A pipeline that the user wrote.
        is_own = not _library(frame)
        called = caller.is_pipeline or caller.owner == "Lambda"
        named = is_own and _TRANSFORMING_LINE.search(source(caller))
        if (
            called
            or named
            or _is_own_step(frame)
            or (frame.owner and _AUGMENTERS.match(_library(frame)))
        ):
            below = stack[stack.index(frame) :]
            mine = [f for f in below if f.function == frame.function] if is_own else []
            own = [f for f in stack if not _library(f)]
            return frame.owner or plain_name(frame), (mine or own or [frame])[-1]
    return None


def _is_own_step(frame: Frame) -> bool:
    """An object of the user's that is called like a function."""
    return bool(frame.owner) and not _library(frame) and "Token" not in frame.owner


def _library(frame: Frame) -> str:
    return library_path(frame.file) or ""


def _place(stack: Stack) -> Frame | None:
    """The innermost frame of the user's own, or else of the outermost library file."""
    own = [frame for frame in stack if not _library(frame)]
    others = [frame for frame in stack if not _PLUMBING.match(_library(frame))]
    others = [frame for frame in others if not _library(frame).startswith("torch/")]
    in_first_file = [frame for frame in others if frame.file == others[0].file]
    return next(reversed(own or in_first_file), None)
