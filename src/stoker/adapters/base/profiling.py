"""What a library's code is to the profiler, what to advise, and what stoker's loader saves there.

Note [Call patterns]. A `calls` pattern is searched for in each frame of a sampled stack. A
library's frame reads `monai/transforms/spatial/dictionary.py:Spacingd.__call__`, with its note
after a space if it has one. A frame of the user's reads `line:`, its source and its note.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from types import FrameType, MappingProxyType
from typing import Any, Literal, NamedTuple

#: What a library's code is to the profiler. A metric is no part of the model, though a module.
Role = Literal["read", "decode", "transform", "metric"]
StageKind = Literal["read", "decode", "transform", "code", "collate"]


class Step(NamedTuple):
    """Functions that get a row of their own in a profile. The innermost one counts."""

    calls: str
    kind: StageKind
    #: `{}` stands for the frame's note.
    name: str


class Hint(NamedTuple):
    """What helps where these calls take much of a slow stage. The first that applies is given."""

    calls: str
    #: `{}` stands for the frame's note.
    fix: str
    #: The least share of the stage that they take.
    share: float = 0.4
    #: How the stage's name starts, where other stages run inside these calls too.
    stage: str = ""


class Saving(NamedTuple):
    """What stoker's loader does with these calls. The one that leaves least counts."""

    calls: str
    how: Literal["caches", "fuses", "batches"]
    #: The share of their time that is left in later epochs.
    left: float
    #: The same in the first epoch, or for what the cache has no room for, if it is not `left`.
    cold: float | None = None
    #: Bytes cached for each second saved. None if they are about as many as a sample has.
    bytes_a_second: float | None = None
    #: Whether that holds only where no random step comes before the call.
    needs_fixed_input: bool = False
    #: The seconds that are left for each sample besides, however short the call is.
    a_sample: float = 0.0


def cache_hit(calls: str = "", cold: float = 1.05, **more: Any) -> Saving:
    """A hit costs a key, and a copy. Copying is some 50 times as quick as decoding or computing."""
    return Saving(calls, "caches", 0.02, cold, a_sample=30e-6, **more)


class Video(NamedTuple):
    """How to see that a line of the user's is decoding video, in native code."""

    #: The names of the types of its readers and frames. A variable must hold one.
    types: Sequence[str]
    #: A pattern for the source of a line that decodes. A loop over frames needs none.
    calls: str
    #: The number of the frame that such an object is at, if it tells.
    position: Callable[[Any], float | None]
    #: Names in the user's code which show that it opens a video, and that it seeks in one.
    opens: Sequence[str]
    seeks: Sequence[str]


class Profiled:
    #: For each role, a pattern that matches the start of those files' paths inside the library's
    #: folder. "" matches all.
    roles: Mapping[Role, str] = MappingProxyType({})
    #: Its decoding functions that have no Python frame, and so are known only by the calling line.
    native_decoders: Sequence[str] = ()
    #: By qualified name, its functions that start decoding a file, in files that have no role.
    openers: Sequence[str] = ()
    #: The same for those that are a part of decoding only if no transform calls them.
    converters: Sequence[str] = ()
    #: Its methods that decode their `self`, an image whose size the profiler then notes.
    pixel_loaders: Sequence[str] = ()
    #: The same for functions between a pipeline and its steps, which only pass the call on.
    plumbing: Sequence[str] = ()
    #: The same for the `__getitem__` of its datasets of images that are read in whole batches.
    whole_datasets: Sequence[str] = ()
    #: The same for functions whose frames get a note, such as the column that they work on. It
    #: is made in a signal handler, so it must be quick and import nothing.
    notes: Mapping[str, Callable[[FrameType], str]] = MappingProxyType({})
    video_reader: Video | None = None

    #: See Note [Call patterns] for these three.
    steps: Sequence[Step] = ()
    hints: Sequence[Hint] = ()
    savings: Sequence[Saving] = ()
    #: By a finding's kind, what helps where this library is the cause and no hint applies.
    advice: Mapping[str, str] = MappingProxyType({})
    #: The call that seeds all the generators in one of its objects, `{}`, from `seed`.
    reseeding: str | None = None

    def role_of(self, path: str) -> Role | None:
        """For a file of the library's, given as `PIL/Image.py`."""
        inside = path.partition("/")[2]
        return next((role for role, start in self.roles.items() if re.match(start, inside)), None)

    def shards_of(self, value: Any) -> int | None:
        """Over how many workers one of its streams, or a part of one, can spread itself."""
        return None
