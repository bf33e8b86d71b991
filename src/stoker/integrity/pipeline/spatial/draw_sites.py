"""Finds where in a fetch random numbers are drawn, and repeats the fetch with one draw changed.

A fetch is followed in steps: each line of the user's code, and each call of a transform.
"""

import pickle
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

from stoker.inspection.code import is_user_file, short_path
from stoker.inspection.generators import (
    comparable,
    fingerprint,
    mixed,
    reseed,
    restore,
    state_of,
)
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.spatial.collated import collated
from stoker.integrity.pipeline.spatial.fetches import fetch_of, generators_of
from stoker.integrity.pipeline.spatial.sources import Source, watched
from stoker.integrity.pipeline.split import Split

#: A sample, and what its fetch read.
Fetched = tuple[Any, list[Source]]


@dataclass(frozen=True)
class Site:
    """A step that drew random numbers."""

    #: `RandomCrop, called at data.py:18`, or `data.py:18`.
    name: str
    #: How many earlier sites of the fetch have the same name.
    repeat: int
    step: int
    #: Each generator that it used, with its states before and after.
    states: list[tuple[Any, Any, Any]]


class Replay:
    def __init__(self, split: Split, is_collated: bool) -> None:
        self.split, self.is_collated = split, is_collated
        self.generators = generators_of(split)
        # Generators that the user seeded alike must stay alike.
        self.origins = [fingerprint(generator) for generator in self.generators]

    def fetch(
        self, key: Any, seed: int, on_step: Callable[[FrameType], bool] | None = None
    ) -> Fetched:
        """`on_step` returns False once it needs no further steps."""
        from_dataset = fetch_of(self.split, key, self.generators)

        def fetch() -> Any:
            return collated(self.split, from_dataset()) if self.is_collated else from_dataset()

        for generator, origin in zip(self.generators, self.origins, strict=True):
            reseed(generator, mixed(seed, origin) >> 32)
        return watched(partial(_traced, fetch, on_step) if on_step else fetch)

    def sites(self, key: Any, seed: int) -> list[Site]:
        """Without those that the user's code repeats by seeding: they can't differ alone."""
        steps: list[tuple[str, list[Any]]] = []

        def note(frame: FrameType | None) -> bool:
            steps.append((_name(frame), list(map(state_of, self.generators))))
            return len(steps) < limits.MAX_TRACED_STEPS

        self.fetch(key, seed, note)
        if len(steps) < limits.MAX_TRACED_STEPS:
            note(None)
        sites, names = [], Counter[str]()
        for step, (name, before) in enumerate(steps[:-1]):
            states = zip(self.generators, before, steps[step + 1][1], strict=True)
            if used := [own for own in states if comparable(own[1]) != comparable(own[2])]:
                sites.append(Site(name, names[name], step, used))
                names[name] += 1
        starts = Counter(start for site in sites for start in _starts(site))
        return [site for site in sites if all(starts[start] == 1 for start in _starts(site))]

    def redrawn(self, key: Any, seed: int, site: Site, attempt: int) -> Fetched:
        """The fetch for this seed, but with other numbers at one site."""
        step = -1

        def change(_: FrameType) -> bool:
            nonlocal step
            step += 1
            for generator, before, after in site.states if step >= site.step else ():
                if step > site.step:
                    restore(generator, after)
                elif comparable(state_of(generator)) == comparable(before):
                    reseed(generator, mixed(seed, step, attempt) >> 32)
                else:  # This fetch took another way, as it does after filling a cache.
                    return False
            return step <= site.step

        return self.fetch(key, seed, change)


def _starts(site: Site) -> list[bytes]:
    return [pickle.dumps(comparable(before)) for _, before, _ in site.states]


def _traced(fetch: Callable[[], Any], on_step: Callable[[FrameType], bool]) -> Any:
    def trace(frame: FrameType, event: str, _: Any) -> Any:
        is_users = is_user_file(frame.f_code.co_filename)
        is_step = is_users or frame.f_code.co_name in ("__call__", "forward")
        if is_step and not on_step(frame):
            sys.settrace(None)
        return trace if is_users else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        return fetch()
    finally:
        sys.settrace(earlier)


def _name(frame: FrameType | None) -> str:
    owner = ""
    while frame and not is_user_file(frame.f_code.co_filename):
        if frame.f_code is _traced.__code__:
            return owner
        owner = owner or type(frame.f_locals.get("self")).__name__
        frame = frame.f_back
    place = f"{short_path(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
    return f"{owner}, called at {place}" if owner else place
