"""Makes the known pieces of the user's own code fast, during the loader's fetches only."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from stoker import adapters
from stoker.adapters.replaced import replaced_in
from stoker.fallback import Approximate, Event, NotKnown, need
from stoker.inspection.survey import Survey
from stoker.loader.planning.plan import Plan
from stoker.loader.planning.trials import Trials
from stoker.patching import lazy_images, pure_calls
from stoker.patching.patches import Patch, fetch, standing_in
from stoker.reading import fresh
from stoker.resources import Resources

#: After this many fetches that call no stand-in, only one in so many gets them.
IDLE_FETCHES, RESTING_FETCHES = 8, 32
#: A fetch loses little to stand-ins if it takes longer than the first, plus the second a call.
CHEAP_FETCH_SECONDS, CHEAP_CALL_SECONDS = 2e-3, 200e-6


class _Group(NamedTuple):
    """Stand-ins that are left out once the program replaces a function that they bypass."""

    patches: Sequence[Patch]
    library: str | None = None
    fuses: bool = False


def plan(dataset: Any, resources: Resources, collate_fn: Any = None) -> Plan:
    survey, groups = Survey(dataset, collate_fn), list[_Group]()
    notes: list[str] = []
    for adapter in adapters.loaded():
        library = adapter.library if adapter.bypassed else None
        if resources.cache:
            groups.append(_Group(pure_calls.patches(adapter.pure_calls, survey)))
            groups.append(_Group(adapter.caching(survey), library))
        try:
            fusing = adapter.fusing(survey)
            name = fusing.patches and replaced_in(adapter.library)
            need(not name, f"the program has replaced {name}")
        except NotKnown as reason:
            notes.append(f"Nothing of {adapter.library}'s is fused: {reason}.")
        else:
            groups.append(_Group(fusing.patches, library, fusing.renders))
            notes += fusing.notes
    groups = [group for group in groups if group.patches]
    if not groups:
        return Plan(notes=tuple(notes))
    alone = replace(
        resources, allocate=fresh, allocate_batch=resources.allocate, threads=1, ahead=0
    )
    return Plan(patched=_Fetches(groups, alone), notes=tuple(dict.fromkeys(notes)))


class _Fetches:
    """Gives the context for each fetch.

    To put stand-ins in place costs more than a small batch does. Those that only cache change no
    value, so they are left out for a while if nothing calls them. Those that only do cheap, exact
    work are left out if a trial shows the library to be quicker.
    """

    def __init__(self, groups: list[_Group], resources: Resources) -> None:
        self._groups, self._resources = groups, resources
        self._libraries = {group.library for group in groups if group.library}
        self._fuses = any(group.fuses for group in groups)
        self._all = _patches_of(groups)
        self._idle = 0
        #: None once the stand-ins have done work that is costly, cached or approximate.
        self._trials: Trials | None = Trials()

    def __call__(self) -> AbstractContextManager[None]:
        self._idle += 1
        rests = not self._fuses and self._idle > IDLE_FETCHES and self._idle % RESTING_FETCHES
        if rests:
            return nullcontext()
        return self._timed(self._trials) if self._trials else self._swapped()

    @contextmanager
    def _timed(self, trials: Trials) -> Iterator[None]:
        start, stands_in = time.perf_counter(), trials.stands_in
        with self._swapped() if stands_in else nullcontext():
            yield
        trials.note(seconds := time.perf_counter() - start)
        cache, tally = self._resources.cache, self._resources.tally
        if not stands_in:
            self._idle = 0
            tally[Event.LIBRARY_FETCH] += 1
        elif (
            (cache and (cache.used or cache.disk))
            or Approximate in map(type, list(tally))
            or (trials.is_due and seconds > CHEAP_FETCH_SECONDS + fetch.calls * CHEAP_CALL_SECONDS)
        ):
            self._trials = None

    @contextmanager
    def _swapped(self) -> Iterator[None]:
        fetch.calls = 0
        patches, fuses = self._all, self._fuses
        if changed := {each: name for each in self._libraries if (name := replaced_in(each))}:
            groups = [group for group in self._groups if group.library not in changed]
            patches, fuses = _patches_of(groups), any(group.fuses for group in groups)
            self._resources.tally.fell_back(f"the program has replaced {min(changed.values())}")
        with standing_in(patches, self._resources, fuses):
            try:
                yield
            finally:
                lazy_images.load_pending()
                self._idle = 0 if fetch.calls else self._idle


def _patches_of(groups: list[_Group]) -> list[Patch]:
    return list(dict.fromkeys(patch for group in groups for patch in group.patches))
