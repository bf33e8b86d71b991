"""Fetches samples from all over a dataset, and looks at what is in them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stoker.inspection.code import package_of
from stoker.inspection.datasets import walk
from stoker.integrity.pipeline import limits, stored, tables
from stoker.integrity.pipeline.fetched import FetchedSamples
from stoker.integrity.pipeline.images import as_channels, picture_field
from stoker.integrity.pipeline.label_fields import is_null, names_label
from stoker.integrity.pipeline.samples import Fields, fields_of, spelled
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split
from stoker.processes.errors import one_line
from stoker.processes.isolate import heartbeat
from stoker.units import count

_AUDIO_LIBRARIES = ("torchaudio", "librosa")
_SPECTRA = r"(?i)spectrogram|(?<![a-z])(specs?|(log)?mels?|melspec|mfcc|stft|fbank|cqt)(?![a-z])"
#: A call that masks or fills gaps. One that looks at the loss, or only asserts, does neither.
_HANDLES_GAPS = re.compile(
    r"[\w.]*(?<!loss\.)\b(?:isnan|isfinite|nan_to_num_?|nanmean|nansum)"
    r"\((?![\w.]*(?:loss|grad))[^()]*+\)?+(?!\.(?:any|all)\(\))"
)
_OF_INPUTS = re.compile(r"nan_to_num|\b(x|inputs?|feat|data)")


@dataclass
class _ValueStats:
    failures: dict[Any, BaseException] = field(default_factory=dict)
    gaps: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    #: For each field of labels, the keys that have none.
    nulls: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    #: For each field, the keys by shape and by dtype.
    forms: dict[tuple[str, str], dict[Any, list[Any]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    #: For each picture: its key, the spread within a channel, and its largest magnitude.
    pictures: list[tuple[Any, float, float]] = field(default_factory=list)
    floats: bool = False
    has_one_channel: bool = False
    has_negatives: bool = False


def check_values(split: Split, notes: ProbeResults, keys: list[Any]) -> FetchedSamples:
    fetched, seen = FetchedSamples(), _ValueStats()
    for key, sample in _samples(split, keys, seen):
        fields = fields_of(sample)
        fetched.add(key, fields)
        _add_to_stats(key, fields, seen)
    fetched.finish()
    fetched.has_pictures = bool(seen.pictures)
    distinct = set(keys if keys and type(keys[0]) is int else map(repr, keys))
    if len(fetched.keys) + len(seen.failures) < len(distinct):
        notes.skip(split, f"the values of all but {count(len(fetched.keys), 'sample')}")
    _report_failures(split, notes, seen.failures, len(fetched.keys))
    _report_gaps(split, notes, seen, len(fetched.keys))
    _report_nulls(split, notes, seen, len(fetched.keys))
    if split.batches and not split.own_collate and split.loader.batch_size != 1 and not split.bare:
        _report_forms(split, notes, seen)
    _report_pictures(split, notes, seen)
    return fetched


def _samples(split: Split, keys: list[Any], seen: _ValueStats) -> Iterator[tuple[Any, Any]]:
    clock = ProbeDeadline(split.seconds)
    if split.is_stream:
        for place, sample in enumerate(split.dataset):
            clock = clock if place else ProbeDeadline(split.seconds)  # A buffer may have filled.
            yield place, sample
            if clock.is_up() or place >= limits.MAX_SAMPLES:
                return
        return
    order = np.random.default_rng(0).permutation(len(keys))[: limits.MAX_SAMPLES].tolist()
    # The ends come first, as they are where a length is wrong.
    ends = [max(keys), min(keys)] if isinstance(keys[0], int) else []
    chosen = [
        *ends,
        *stored.keys_with_non_finite(split.dataset, keys)[:50],
        *tables.keys_without_label(split.dataset, keys)[:50],
        *(keys[n] for n in order),
    ]
    for number, key in enumerate({repr(key): key for key in chosen}.values()):
        try:
            yield key, split.dataset[key]
        except Exception as error:  # The user's code may raise anything.
            seen.failures[key if isinstance(key, int | str) else repr(key)] = error
        if number < len(ends):  # The first reads may open and decode whole files.
            heartbeat()
            clock = ProbeDeadline(split.seconds)
        if clock.is_up() and number >= 8:
            return


def _add_to_stats(key: Any, fields: Fields, seen: _ValueStats) -> None:
    for path, value in fields.items():
        if names_label(path) and is_null(value):
            seen.nulls[path].append(key)
        elif isinstance(value, np.ndarray):
            seen.forms[path, "shape"][value.shape].append(key)
            seen.forms[path, "dtype"][value.dtype].append(key)
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                seen.gaps[path].append(key)
    if (picture := picture_field(fields)) is not None:
        image: Any = as_channels(fields[picture])
        low, high = (np.float64(end(image, axis=(1, 2))) for end in (np.min, np.max))
        seen.pictures.append((key, float(np.max(high - low)), float(np.max([high, -low]))))
        seen.floats, seen.has_one_channel = image.dtype.kind == "f", len(image) == 1
        seen.has_negatives |= bool(np.min(low) < -limits.UNSCALED_PIXEL)


def _is_masked(split: Split, path: str) -> bool:
    """Whether the training step deals with the gaps in this field."""
    calls = _HANDLES_GAPS.findall(split.program.step_source)
    return any(names_label(path) or _OF_INPUTS.search(call) for call in calls)


def _report_gaps(split: Split, notes: ProbeResults, seen: _ValueStats, total: int) -> None:
    for path in sorted(seen.gaps, key=lambda path: _is_masked(split, path))[:1]:
        bad = seen.gaps[path]
        notes.report(
            "bad-values",
            "note" if _is_masked(split, path) else "error",
            split.place(),
            f"{spelled(path)} holds NaN or infinity in {len(bad):,} of {count(total, 'sample')}.",
            "Fill or drop them, unless the loss masks them: one makes every weight NaN.",
            map(split.identify, bad),
        )


def _report_nulls(split: Split, notes: ProbeResults, seen: _ValueStats, total: int) -> None:
    for path, bad in seen.nulls.items():
        # A test set may have no labels at all, and a field may be one that nobody fills in.
        if len(bad) < total or (split.trains and path in ("[1]", "['label']", "['labels']")):
            notes.report(
                "bad-targets",
                "note" if _is_masked(split, path) else "error",
                split.place(),
                f"{spelled(path)} is None or NaN in {len(bad):,} of {count(total, 'sample')}.",
                "Drop the rows that have no label, and check the join or the map that makes them.",
                map(split.identify, bad),
            )
            return


def _report_failures(
    split: Split, notes: ProbeResults, failures: dict[Any, BaseException], good: int
) -> None:
    stops = [key for key, error in failures.items() if isinstance(error, StopIteration)]
    if stops and not split.is_stokers:
        proof = (
            f"__getitem__ raises StopIteration at index {stops[0]}, which silently ends the epoch."
        )
        fix = "Give next() a default, or raise another error."
        notes.report(
            "missed-samples", "error", split.place(), proof, fix, map(split.identify, stops)
        )
    elif failures:
        key, error = next(iter(failures.items()))
        proof = (
            f"{len(failures):,} of {count(len(failures) + good, 'sample')} raised, "
            f"as index {key} did: {one_line(error)}."
        )
        fix = "Fix or leave out these samples, and check that __len__ is right."
        notes.report(
            "unreadable", "error", split.place(), proof, fix, map(split.identify, failures)
        )


def _report_forms(split: Split, notes: ProbeResults, seen: _ValueStats) -> None:
    for (path, what), forms in seen.forms.items():
        if len(forms) > 1:
            (usual, _), (other, _) = Counter({f: len(k) for f, k in forms.items()}).most_common(2)
            odd = [key for form, keys in forms.items() if form != usual for key in keys]
            if what == "shape":
                usual, other = list(usual), list(other)
            effect = "can't stack them" if what == "shape" else "gives each batch its first one's"
            notes.report(
                "bad-values",
                "error",
                split.place(),
                f"The {what} of {spelled(path)} is {usual} in most samples, but not in "
                f"{len(odd):,}, such as {other}. Collation {effect}.",
                f"Give every sample the same {what}, or pad in a collate_fn.",
                map(split.identify, odd),
            )
            return


def _has_spectra(split: Split) -> bool:
    holds_audio = any(package_of(part.value) in _AUDIO_LIBRARIES for part in walk(split.dataset))
    return holds_audio or split.program.has(_SPECTRA)


def _can_vary(split: Split, key: Any) -> bool:
    """Whether this sample's picture is not flat in some other draw."""
    again = _ValueStats()
    for _ in range(limits.FLAT_REDRAWS):
        with suppress(Exception):  # The user's code may raise anything.
            _add_to_stats(key, fields_of(split.dataset[key]), again)
        heartbeat()
        if any(spread > 0 for _, spread, _ in again.pictures):
            return True
    return False


def _report_pictures(split: Split, notes: ProbeResults, seen: _ValueStats) -> None:
    blank = [key for key, spread, _ in seen.pictures if spread == 0]
    others = [picture for picture in seen.pictures if picture[1] > 0]
    if blank:
        is_rare = len(blank) <= limits.RARE_FLAT * len(seen.pictures)
        by_chance = is_rare and not split.is_stream and all(_can_vary(split, k) for k in blank[:8])
        notes.report(
            "bad-values",
            "note" if by_chance else "warning" if others else "error",
            split.place(),
            f"{len(blank):,} of {count(len(seen.pictures), 'image')} came out as one flat colour."
            + " Other draws did not, so a random crop may have met a plain background." * by_chance,
            "Look for an except clause that returns zeros, or a conversion that clips.",
            map(split.identify, blank),
        )
    # A spectrogram has one channel too, and a scale of its own.
    if not seen.floats or len(others) < 8 or (seen.has_one_channel and _has_spectra(split)):
        return
    spread, peak = max(p[1] for p in others), float(np.median([p[2] for p in others]))
    normalises = any(type(part.value).__name__ == "Normalize" for part in walk(split.dataset))
    if spread < limits.FLAT_SPREAD:
        proof = f"No image spans more than {spread:.2g}, so the pixels were divided by 255 twice."
        fix = "Divide once. ToTensor, ToDtype(scale=True) and albumentations' Normalize each do it."
        notes.report("bad-values", "error", split.place(), proof, fix)
    elif peak > limits.UNSCALED_PIXEL and not seen.has_negatives:  # Caffe's way subtracts a mean.
        proof = f"Float pixels reach {peak:,.0f}, so they were never divided by 255."
        fix = (
            "Scale to 0..1 before Normalize, unless the model does it. ToTensor scales only uint8."
        )
        notes.report("bad-values", "error" if normalises else "warning", split.place(), proof, fix)
