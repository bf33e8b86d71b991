"""What a library's code is to the profiler, and what to advise where it is slow."""

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Literal

#: What a library's code is to the profiler.
Role = Literal["read", "decode", "transform"]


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
    #: By a finding's kind, what helps where this library is the cause.
    advice: Mapping[str, str] = MappingProxyType({})

    def role_of(self, path: str) -> Role | None:
        """For a file of the library's, given as `PIL/Image.py`."""
        inside = path.partition("/")[2]
        return next((role for role, start in self.roles.items() if re.match(start, inside)), None)
