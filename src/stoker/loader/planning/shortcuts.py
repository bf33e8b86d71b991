"""Where only the dataset or only the collator is a library's, does that half of the work."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch.utils.data import default_collate

from stoker.columns.guards import Guards
from stoker.columns.values import not_negative
from stoker.fallback import Event, Fallback, NotKnown
from stoker.loader import limits
from stoker.loader.planning import libraries
from stoker.loader.planning.checked import SpotChecked
from stoker.loader.planning.plan import Plan
from stoker.loader.planning.sampling import as_rows
from stoker.resources import Resources


def added(plan: Plan, dataset: Any, collate_fn: Any, resources: Resources) -> Plan:
    """The planner has already said why a dataset or a collator is not known."""
    fetch = collate = None
    with suppress(NotKnown):
        fetch = _fetch(dataset, resources)
    with suppress(NotKnown):
        collate = None if collate_fn is default_collate else _collate(collate_fn, resources)
    return replace(plan, fetch=fetch, collate=collate)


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
    return Shortcut(checked, Event.WHOLE_FETCH)


def _collate(collate_fn: Any, resources: Resources) -> "Shortcut | None":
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
    return Shortcut(checked, Event.WHOLE_COLLATION)


class Shortcut:
    """Tries stoker's way first, until that has failed too often."""

    def __init__(self, quick: SpotChecked, event: Event) -> None:
        self._quick, self._event, self._tally = quick, event, quick.tally
        self._ordinary: Callable[[Any], Any] = quick.theirs
        self._calls = self._misses = 0

    def __call__(self, argument: Any) -> Any:
        if self._misses >= max(limits.FAILED_READS, limits.FAILED_READS_SHARE * self._calls):
            return self._ordinary(argument)
        self._calls += 1
        try:
            if not self._quick.guards.is_current():
                raise Fallback(f"settings were changed while stoker was {self._quick.what}")
            result = self._quick(argument)
        except Exception as error:
            missed = error.with_traceback(None)
        else:
            self._tally[self._event] += result is not None
            return self._ordinary(argument) if result is None else result
        self._misses += 1
        result = self._ordinary(argument)  # If this raises too, the data is to blame.
        if isinstance(missed, Fallback | IndexError):
            self._tally.fell_back(missed)
        else:
            self._tally.failed("A shortcut for " + self._quick.what, missed)
        return result
