"""Where only the dataset or only the collator is a library's, does that half of the work."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from torch.utils.data import default_collate

from stoker import adapters
from stoker.columns.checked import SpotChecked, attempted
from stoker.columns.guards import Guards
from stoker.columns.values import not_negative
from stoker.fallback import Event, Fallback, NotKnown
from stoker.loader import limits
from stoker.loader.planning import libraries
from stoker.loader.planning.plan import Plan
from stoker.loader.planning.sampling import as_rows
from stoker.patching import patches as patching
from stoker.reading import fresh
from stoker.resources import Resources

#: A `collate_fn` gets no more stand-ins once they have done nothing for it so many times in a row.
IDLE_COLLATIONS = 4


def added(plan: Plan, dataset: Any, collate_fn: Any, resources: Resources) -> Plan:
    """The planner has already said why a dataset or a collator is not known."""
    with suppress(NotKnown, *libraries.SAMPLE_ERRORS):
        plan = replace(plan, fetch=_fetch(dataset, resources))
    if collate_fn is default_collate:
        return plan
    patches = [patch for adapter in adapters.loaded() for patch in adapter.collating()]
    collate = _WithStandIns(collate_fn, patches, resources) if patches else None
    with suppress(NotKnown, *libraries.SAMPLE_ERRORS):
        return replace(plan, collate=_collate(collate_fn, collate, resources) or collate)
    return replace(plan, collate=collate)


def _fetch(dataset: Any, resources: Resources) -> "Shortcut | None":
    source = libraries.source_of(dataset, guards := Guards(), resources)
    if source is None or (samples := source.samples) is None:
        return None

    def fetch(keys: Any) -> Any:
        if (rows := as_rows(keys)) is None or not len(rows):
            raise Fallback("the sampler's keys are not integers")
        return samples(source.read(not_negative(rows)))

    what = f"reading {source.name}"
    checked = SpotChecked(
        fetch, dataset.__getitems__, what, source.outline, guards, resources.tally
    )
    return Shortcut(checked, checked.theirs, Event.WHOLE_FETCH)


def _collate(collate_fn: Any, ordinary: Any, resources: Resources) -> "Shortcut | None":
    if (collator := libraries.collator_of(collate_fn, guards := Guards(), resources)) is None:
        return None
    checked = SpotChecked(
        collator.of_samples,
        collate_fn,
        f"collating as {collator.name}",
        collator.outline,
        guards,
        resources.tally,
        collate_fn if collator.calls_library else None,
    )
    return Shortcut(checked, ordinary or collate_fn, Event.WHOLE_COLLATION)


class Shortcut:
    """Tries stoker's way first, unless that has declined or failed too often."""

    def __init__(self, quick: SpotChecked, ordinary: Callable[[Any], Any], event: Event) -> None:
        self._quick, self._ordinary, self._event = quick, ordinary, event
        self._calls = self._misses = 0

    def __call__(self, argument: Any) -> Any:
        if self._misses >= max(limits.FAILED_READS, limits.FAILED_READS_SHARE * self._calls):
            return self._ordinary(argument)
        ours, theirs = partial(self._ours, argument), partial(self._ordinary, argument)
        result, missed = attempted(ours, theirs, self._quick.what, self._event, self._quick.tally)
        self._calls, self._misses = self._calls + 1, self._misses + missed
        return result

    def _ours(self, argument: Any) -> Any:
        if not self._quick.guards.is_current():
            raise Fallback(f"settings were changed while stoker was {self._quick.what}")
        return self._quick(argument)


class _WithStandIns:
    """Calls a `collate_fn` as it is written."""

    def __init__(
        self, collate_fn: Any, patches: Sequence[patching.Patch], resources: Resources
    ) -> None:
        self._collate_fn, self._patches = collate_fn, patches
        self._resources = replace(resources, allocate=fresh, threads=1, ahead=0)
        self._idle = 0

    def __call__(self, samples: Any) -> Any:
        if self._idle >= IDLE_COLLATIONS:
            return self._collate_fn(samples)
        outer, tally = patching.fetch, self._resources.tally
        resources = outer.resources if outer.active else self._resources
        before = tally[Event.FUSED_CALL]
        with patching.standing_in(self._patches, resources, outer.fuses):
            batch = self._collate_fn(samples)
        self._idle = 0 if tally[Event.FUSED_CALL] > before else self._idle + 1
        return batch
