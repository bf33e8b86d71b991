"""Fetches the same samples again and again, to see what changes and what ought to."""

import copy
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from stoker.inspection.datasets import steps_of, walk
from stoker.inspection.generators import restore, seed_globals, state_of
from stoker.integrity.pipeline import limits, stored
from stoker.integrity.pipeline.epochs import start_epoch
from stoker.integrity.pipeline.generators import GLOBALS, state_digests, user_generators
from stoker.integrity.pipeline.images import picture_field
from stoker.integrity.pipeline.samples import (
    Fields,
    described,
    differences,
    fields_of,
    frozen,
    spelled,
)
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split


@dataclass
class Variation:
    """How samples differ from draw to draw."""

    tried: int = 0
    #: The keys whose samples differed, and the fields in which they did.
    keys: list[Any] = field(default_factory=list)
    fields: set[str] = field(default_factory=set)
    #: `collate_fn` gave different batches for the same samples.
    in_collate: bool = False
    #: The generators whose state a fetch changed.
    generators: set[str] = field(default_factory=set)
    #: The field that holds an image.
    picture: str | None = None
    #: Names of the random transforms that the dataset holds.
    transforms: list[str] = field(default_factory=list)

    @property
    def only_own_generators(self) -> bool:
        return bool(self.generators) and not self.generators & GLOBALS.keys()


def check_draws(split: Split, notes: ProbeResults, keys: list[Any]) -> Variation:
    """`keys` are known to load."""
    generators = user_generators(split.dataset, split.loader.collate_fn)
    variation = Variation(transforms=_random_transforms(split.dataset))
    if _reuses_buffer(split, notes, keys):
        return Variation()
    clock = ProbeDeadline(split.seconds)
    for key in keys[: limits.MAX_REDRAWN]:
        states = [(generator, state_of(generator)) for generator in generators.values()]
        before = _replay(split, key, states)
        stores = stored.snapshot(split.dataset, [key])
        _redraw(split, key, generators, variation)
        after = _replay(split, key, states)
        if differences(before, after):
            now = stored.snapshot(split.dataset, [key])
            if edited := [name for name in stores if now.get(name, stores[name]) != stores[name]]:
                _report_mutation(split, notes, key, edited[-1], before, after)
                return Variation()
        if clock.is_up():
            break
    if split.own_collate:
        variation.in_collate = _collate_varies(split, keys[:8])
    return variation


def _replay(split: Split, key: Any, states: list[tuple[Any, Any]]) -> Fields:
    """The sample for one fixed state of every generator. Only a change in the data alters it."""
    start_epoch(split, 0)
    seed_globals(0)
    for generator, state in states:
        restore(generator, state)
    sample = split.dataset[key]
    fields = frozen(sample)
    _collate_quietly(split, [sample])
    return fields


def _redraw(split: Split, key: Any, generators: dict[str, Any], variation: Variation) -> None:
    draws = []
    for epoch in range(limits.DRAWS):
        start_epoch(split, epoch)
        seed_globals(1 + epoch + limits.DRAWS * variation.tried)
        before = state_digests(generators)
        draws.append(frozen(split.dataset[key]))
        variation.generators |= {n for n, m in state_digests(generators).items() if m != before[n]}
        if differences(draws[0], draws[-1]):
            break
    changed = differences(draws[0], draws[-1])
    variation.tried += 1
    variation.picture = variation.picture or picture_field(draws[0])
    if changed:
        variation.keys.append(key)
        variation.fields.update(changed)


def _collate_quietly(split: Split, samples: list[Any]) -> Fields:
    """A `collate_fn` may edit samples too. That it fails on so small a batch is no fault."""
    try:
        return frozen(split.collate(samples)) if split.own_collate else {}
    except Exception:
        return {}


def _collate_varies(split: Split, keys: list[Any]) -> bool:
    samples, batches = [split.dataset[key] for key in keys], []
    for seed in range(limits.DRAWS):
        seed_globals(seed)
        batches.append(_collate_quietly(split, copy.deepcopy(samples)))
    return any(differences(batches[0], batch) for batch in batches[1:])


def _random_transforms(dataset: Any) -> list[str]:
    names = []
    for part in walk(dataset):
        kind = type(part.value)
        if steps_of(part.value) is None and is_random_transform(kind.__name__):
            chance = getattr(part.value, "p", 1)
            if callable(part.value) and not (isinstance(chance, int | float) and chance == 0):
                names.append(kind.__name__)
    return list(dict.fromkeys(names))


def is_random_transform(name: str) -> bool:
    if name.endswith(("State", "Sampler", "Dataset", "Classifier", "Regressor")):
        return False
    known = ("ColorJitter", "AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix")
    return name in known or (name.startswith("Random") and name != "Random")


def _reuses_buffer(split: Split, notes: ProbeResults, keys: list[Any]) -> bool:
    """Whether fetching one sample overwrites the one before it."""
    for key, following in pairwise(keys[:5]):
        sample = split.dataset[key]
        before = frozen(sample)
        split.dataset[following]
        if changed := differences(before, fields_of(sample)):
            return report_reuse(split, notes, changed[0], [key, following])
    return False


def report_reuse(split: Split, notes: ProbeResults, path: str, keys: list[Any]) -> bool:
    """With one sample a batch, collation copies it before the next is fetched."""
    if split.loader.batch_size == 1 or (not split.batches and not split.loader.num_workers):
        return False
    notes.report(
        "sample-mutation",
        "error",
        split.place(),
        f"{spelled(path)} of one sample changed when the next was fetched. They share a buffer, "
        "so a batch holds the last sample over and over.",
        "Make a new array, tensor or dict for each sample, or return a copy.",
        [list(map(split.identify, keys))] if keys else (),
    )
    return True


def _report_mutation(
    split: Split, notes: ProbeResults, key: Any, store: str, before: Fields, after: Fields
) -> None:
    path = differences(before, after)[0]
    old, new = before.get(path), after.get(path)
    change = f"went from {described(old)} to {described(new)}"
    if isinstance(old, np.ndarray) and described(old) == described(new):
        change = f"changed in {int(np.sum(old != new)):,} of {old.size:,} values"
    # Workers that start afresh get a clean copy, so only a sample met twice in an epoch suffers.
    lasts = split.loader.num_workers == 0 or split.keeps_workers
    notes.report(
        "sample-mutation",
        "error" if lasts else "warning",
        split.place(),
        f"Fetching edits {store} in place: with the same seed, {spelled(path)} {change}. "
        + ("The edits pile up each epoch." if lasts else "Only restarting the workers hides it."),
        "Copy the stored value (.clone(), .copy() or copy.deepcopy) before changing it, or pass "
        "inplace=False.",
        [split.identify(key)],
    )
