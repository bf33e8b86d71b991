"""Decides what is packed: the dataset as it is, or what comes before its random transforms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, Subset

from stoker.errors import StokerError
from stoker.inspection import handles
from stoker.inspection.generators import (
    GLOBAL_GENERATORS,
    fingerprint,
    held_generators,
    seed_globals,
)
from stoker.inspection.wrappers import exact_type, inner_datasets, map_datasets
from stoker.processes.isolate import isolated
from stoker.storage import sizes
from stoker.storage.samples import images
from stoker.storage.samples.columns import Values, to_columns
from stoker.storage.samples.frozen import Freezer, digest
from stoker.storage.samples.shrinking import Shrink, Shrinker
from stoker.storage.samples.structure import Leaf, Node, is_image, specs
from stoker.storage.writing import bulk, files, steps


@dataclass(frozen=True)
class RowRange:
    """Consecutive rows from which the same transforms are left out."""

    start: int
    stop: int
    left_out: list[str]


@dataclass
class PackSource:
    #: The user's dataset without the steps that are left out.
    plain: Any
    shrink: Shrink | None
    #: The attributes whose random transforms were left out, and the first of those transforms.
    left_out: list[str] = field(default_factory=list)
    transform: Any = None
    #: Only where the parts of a ConcatDataset differ in that, so no one transform fits all rows.
    runs: list[RowRange] = field(default_factory=list)
    #: From a few samples: their structure, mean size in memory, and one digest of them all.
    like: Node | None = None
    sample_bytes: float = 0.0
    witness: str = ""

    def __post_init__(self) -> None:
        #: Gives the same samples, for less work.
        self.dataset = map_datasets(self.plain, files.undecoded)
        self.is_bulk = bulk.is_known(self.dataset)

    @property
    def n_columns(self) -> int:
        return len(specs(self.like)) if self.like else 1

    def samples(self, rows: range) -> tuple[Values, list[str]]:
        """With the digests of the first and the last."""
        if not self.is_bulk or len(rows) <= 2:
            samples = [self.at(row)[0] for row in rows]
            return samples, [digest(samples[at]) for at in (0, -1)[: len(rows)]]
        first = digest(self.at(rows[0])[0])
        try:
            values = bulk.read(self.dataset, np.arange(rows.start, rows.stop))
        except (IndexError, StokerError) as error:
            raise StokerError(f"{described(rows)} can't be packed: {error}") from error
        return values, [first, digest(self.at(rows[-1])[0])]

    def ends(self, rows: range) -> list[str]:
        return [digest(self.at(rows[at])[0]) for at in (0, -1)[: len(rows)]]

    def identity(self, rows: range) -> str | None:
        found = files.identity(self.dataset, rows)
        return found and f"{found} {self.shrink}"

    def frozen(self, fetch: Callable[[], Any], index: int) -> tuple[Any, int]:
        """A sample's copy, and the memory that it takes."""
        try:
            with images.opened_files() as opened:
                sample = fetch()
            freezer = Freezer(opened, Shrinker(sample, self.shrink) if self.shrink else None)
            copied = freezer.freeze(sample)
        except StopIteration:
            raise
        except Exception as error:  # The user's code may raise anything.
            cause = error if isinstance(error, StokerError) else f"{type(error).__name__}: {error}"
            raise StokerError(f"the sample at index {index} can't be packed: {cause}") from error
        if freezer.n_bytes > sizes.MAX_SAMPLE_BYTES:
            raise StokerError(f"the sample at index {index} is over 2 GB, too large for a pack")
        objects = freezer.n_values - freezer.n_numbers * self.is_bulk
        return copied, freezer.n_bytes + objects * sizes.VALUE_OVERHEAD_BYTES

    def at(self, index: int) -> tuple[Any, int]:
        return self.frozen(lambda: self.dataset[index], index)


def described(rows: range) -> str:
    return f"samples {rows.start:,} to {rows.stop - 1:,}"


def source_of(dataset: Any, shrink: Shrink | None) -> PackSource:
    length = 1 if isinstance(dataset, IterableDataset) else len(dataset)
    if not length:
        raise StokerError("the dataset is empty, so there is nothing to pack")
    if length > sizes.MAX_ROWS:
        raise StokerError(
            f"the dataset has {length:,} samples, and a pack holds up to {sizes.MAX_ROWS:,}. "
            "Pack a Subset of it."
        )
    kinds = steps.kinds_of(dataset)
    source = _of_parts(dataset, kinds, shrink) if any(kinds.values()) else _of(dataset, shrink)
    if shrink and source.like and not _may_hold_images(source.like):
        raise StokerError(
            "max_side shrinks Pillow images, and these samples hold none. "
            "Omit it, or pack the dataset without the transform that makes tensors of them."
        )
    return source


def _may_hold_images(node: Node) -> bool:
    if isinstance(node, Leaf):
        return node.may_hold_images
    return is_image(node) or any(map(_may_hold_images, node.children))


def _of(dataset: Any, shrink: Shrink | None) -> PackSource:
    """Leaves out the fewest steps that make the samples fixed, with no work done after them."""
    if _probe(source := PackSource(dataset, shrink)):
        return source
    found = steps.named_in(dataset)
    for names in steps.choices(list(found)):
        plain = map_datasets(dataset, partial(steps.without, names, steps.unchanged))
        source = PackSource(plain, shrink, list(names), found[names[0]])
        if steps.come_last(dataset, names) and _probe(source):
            return source
    raise _random(dataset)


def _of_parts(dataset: Any, kinds: dict[int, int], shrink: Shrink | None) -> PackSource:
    """Each kind of part is judged by its own rows, so that a fixed one keeps its transforms."""
    by_row = steps.by_row(dataset, kinds)

    def judged(kind: int) -> list[str]:
        alone = map_datasets(dataset, lambda p: p if kinds[id(p)] == kind else range(len(p)))
        return _of(Subset(alone, np.flatnonzero(by_row == kind).tolist()), shrink).left_out

    lost = {kind: judged(kind) for kind in np.unique(by_row).tolist()}
    plain = map_datasets(
        dataset, lambda part: steps.without(lost.get(kinds[id(part)], ()), steps.unchanged, part)
    )
    source = PackSource(plain, shrink, list(dict.fromkeys(chain(*lost.values()))))
    if not _probe(source):
        raise _random(dataset)
    if source.left_out:
        edges = [0, *(np.flatnonzero(np.diff(by_row)) + 1).tolist(), len(by_row)]
        source.runs = [RowRange(a, b, lost[by_row.item(a)]) for a, b in pairwise(edges)]
    return source


def _random(dataset: Any) -> StokerError:
    culprit = next(p for p in inner_datasets(dataset, exact_type) if type(p) is not range)
    return StokerError(
        f"{type(culprit).__name__} gives other samples each time, and a pack would freeze one "
        "draw. Pack a dataset that stops before its first random step, "
        "and give the rest to PackedDataset(transform=)."
    )


def _probe(source: PackSource) -> bool:
    """Set `like`, `sample_bytes` and `witness` from a few samples. False if they are random."""
    inherited = handles.offsets()

    def work() -> tuple[Node, float, str] | None:
        handles.unshare(source.dataset, inherited)
        held = [part.value for part in held_generators(source.dataset)]
        runs, marks = [], []
        for seed in range(2):
            seed_globals(seed)
            before = list(map(fingerprint, (*GLOBAL_GENERATORS, *held)))
            runs.append(_some(source))
            marks.append((before, list(map(fingerprint, (*GLOBAL_GENERATORS, *held)))))
        # A rare augmentation may not show, but it draws. A seed for each sample ends alike.
        drew = any(a != b and b != d for a, b, _, d in zip(*marks[0], *marks[1], strict=True))
        first, second = ([digest(sample) for sample, _ in run] for run in runs)
        if isinstance(source.dataset, IterableDataset) and not first:
            raise StokerError("the stream is empty, so there is nothing to pack")
        if drew or first != second:
            return None
        samples, n_bytes = zip(*runs[0], strict=True)
        return to_columns(samples)[0], float(np.mean(n_bytes)), digest("".join(first))

    if (found := isolated(work)) is not None:
        source.like, source.sample_bytes, source.witness = found
    return found is not None


def _some(source: PackSource) -> list[tuple[Any, int]]:
    found: list[tuple[Any, int]] = []
    if isinstance(source.dataset, IterableDataset):
        stream = iter(source.dataset)
        samples = map(lambda index: source.frozen(stream.__next__, index), range(sizes.PROBES))  # noqa: C417
    else:
        spread = np.unique(np.linspace(0, len(source.dataset) - 1, sizes.PROBES).astype(int))
        samples = map(source.at, spread.tolist())
    for sample in samples:
        found.append(sample)
        if len(found) >= 2 and sum(size for _, size in found) > 2 * sizes.SHARD_BYTES:
            break
    return found
