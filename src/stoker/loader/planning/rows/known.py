"""Finds a reader of whole batches for a dataset, or says why there is none."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from stoker.columns.guards import MISSING, Guards, of_class, origin
from stoker.columns.values import (
    ARRAYS,
    CONTAINERS,
    SCALARS,
    Column,
    Index,
    Varying,
    as_index,
    is_private,
    not_negative,
    row_index,
    within,
)
from stoker.compat.collation_rules import changed_rule
from stoker.compat.loading import collate_rules
from stoker.fallback import NotKnown, need
from stoker.inspection.datasets import attributes, walk
from stoker.inspection.wrappers import same_fetching
from stoker.loader.planning.plan import always
from stoker.loader.planning.protocol import reads_batches
from stoker.loader.planning.rows.collation import Collation
from stoker.loader.planning.rows.concat import concatenated
from stoker.loader.planning.rows.evaluator import Proof
from stoker.loader.planning.rows.pictures import Transformed
from stoker.reading import Reader, Rows
from stoker.resources import Resources

#: A value that is used twice is computed twice, so sharing could multiply the work.
MAX_OPERATIONS = 2_000
#: With more parts, each has so few rows of a batch that they are fetched sooner one by one.
MAX_PARTS = 32
#: These fetch what `__getitem__` fetches, so long as the datasets inside them do.
_WRAPPERS = {"Subset": "dataset", "StackDataset": "datasets"}


@dataclass(frozen=True)
class Known:
    read: Reader
    notes: tuple[str, ...]
    draws: bool = False
    light: bool = False
    gathers: bool = False
    uses_globals: bool = False


def default_collated(dataset: Any, guards: Guards, resources: Resources) -> Known:
    """Raises NotKnown."""
    require_stock_rules(guards)
    return _known(dataset, 0, guards, resources)


def require_stock_rules(guards: Guards) -> None:
    if rule := changed_rule(SCALARS | CONTAINERS | ARRAYS):
        raise NotKnown(f"default_collate_fn_map has another rule for {rule}")
    guards.default_tensors()
    guards.equal(partial(operator.eq, collate_rules, collate_rules.copy()))


def guard_fetching(dataset: Any, guards: Guards) -> None:
    need(not isinstance(dataset, IterableDataset), "the dataset is a stream")
    for name in ("__getitem__", "__getitems__"):
        guards.of_class(guards.class_of(dataset), name)


def _known(dataset: Any, key: Any, guards: Guards, resources: Resources) -> Known:
    """`key` is 0, in the type of the keys that reach this dataset."""
    guard_fetching(dataset, guards)
    if reads_batches(dataset):
        return _own(dataset, guards, resources)
    if same_fetching(dataset, Subset):
        return _subset(dataset, key, guards, resources)
    if same_fetching(dataset, ConcatDataset):
        return _concat(dataset, key, guards, resources)
    return proved(dataset, key, guards, Collation(resources))


def _own(dataset: Any, guards: Guards, resources: Resources) -> Known:
    reader, length = dataset.batch_reader(resources), len(dataset)
    for name in attributes(dataset):
        guards.lookup(vars(dataset), name)
    guards.equal(getattr(reader, "is_current", always))
    return Known(
        lambda rows: reader(within(rows, length)),
        (f"{type(dataset).__name__} reads whole batches itself.", *getattr(reader, "notes", ())),
        getattr(reader, "draws", False),
        getattr(reader, "light", False),
    )


def _subset(dataset: Any, key: Any, guards: Guards, resources: Resources) -> Known:
    held, at = subset_rows(dataset, key, guards, resources)
    inner = _known(held, at.example * 0, guards, resources)
    read, rows_of = inner.read, at.read
    return replace(inner, read=lambda rows: read(not_negative(rows_of(rows))))


def subset_rows(dataset: Any, key: Any, guards: Guards, resources: Resources) -> tuple[Any, Index]:
    """The dataset inside a Subset, and each sample's key in it."""
    with Proof(guards, resources) as proof:
        python = proof.python
        indices = python.attribute(dataset, "indices")
        python.watch(indices)
        at = as_index(python.subscript(python.kept(indices), row_index(key)))
        return python.attribute(dataset, "dataset"), at


def _concat(dataset: Any, key: Any, guards: Guards, resources: Resources) -> Known:
    sizes, held = (guards.attribute(dataset, name) for name in ("cumulative_sizes", "datasets"))
    if len(sizes) > MAX_PARTS:
        raise NotKnown(f"the ConcatDataset has more than {MAX_PARTS} parts")
    guards.watch((sizes, held))
    ends = np.array(sizes, np.int64)
    filled = np.diff(ends, prepend=0) > 0
    datasets = [part for part, use in zip(held, filled, strict=True) if use]
    # The parts' batches are only read to be merged, so they take ordinary memory.
    plain = Resources(threads=resources.threads, cache=resources.cache, tally=resources.tally)
    parts = [_known(part, key, guards, plain) for part in datasets]
    need(not any(part.uses_globals for part in parts), "the parts' draws take turns")
    return Known(
        concatenated([part.read for part in parts], ends[filled], resources.allocate),
        tuple(note for part in parts for note in part.notes),
        any(part.draws for part in parts),
        all(part.light for part in parts),
        all(part.gathers for part in parts),
    )


def _require_single_fetches(dataset: Any) -> None:
    """torch would call a `__getitems__`, even one that `__getattr__` supplies."""
    kind, own = type(dataset), attributes(dataset)
    many = own.get("__getitems__", of_class(kind, "__getitems__"))
    for name, holder in _WRAPPERS.items():
        methods = [origin(many), origin(of_class(kind, "__getitem__"))]
        if methods == [f"torch.utils.data.dataset.{name}.__getitem{s}__" for s in ("s", "")]:
            held = own[holder] if holder == "datasets" else [own[holder]]
            for inner in held.values() if type(held) is dict else held:
                _require_single_fetches(inner)
            return
    if many is not MISSING and many is not None:
        raise NotKnown(f"{kind.__name__} has its own __getitems__")
    if origin(of_class(kind, "__getattr__")) or origin(of_class(kind, "__getattribute__")):
        raise NotKnown(f"{kind.__name__} has its own __getattr__")


def proved(dataset: Any, key: Any, guards: Guards, collation: Collation) -> Known:
    """Follows the source of `__getitem__`. `collation` makes a reader of what it returns."""
    _require_single_fetches(dataset)
    name, proof = type(dataset).__name__, Proof(guards, collation.resources)
    try:
        with proof:
            python, draws = proof.python, proof.python.draws
            sample = python.subscript(python.kept(dataset), row_index(key))
            if draws.calls:  # Again, with a key that is read by its position in the batch.
                draws.calls.clear()
                proof.computed.clear()
                sample = python.subscript(dataset, draws.key(key))
            read = collation.of(sample)
        read = _with_checks(read, _unused(proof.computed, collation.leaves))
    except NotKnown as reason:
        raise NotKnown(f"{name}.__getitem__ does more than index: {reason}") from reason
    images = [leaf for leaf in collation.leaves if isinstance(leaf, Transformed)]
    if sum(image.draws for image in images) > 1:
        raise NotKnown(f"{name} has several random transforms, whose draws take turns")
    if draws.calls:
        need(not images, f"{name}.__getitem__ makes draws of its own beside an image's transform")
        note = f"{name}.__getitem__ only draws and indexes, so whole batches are read at once."
        return Known(draws.before(read), (note,), draws=True, uses_globals=True)
    what = "loads and transforms an image" if images else "indexes"
    notes = [f"{name}.__getitem__ only {what}, so whole batches are read at once."]
    notes += [note for image in images for note in image.notes]
    light = not images and _from_private_memory([*proof.computed, *collation.leaves])
    return Known(read, tuple(notes), collation.draws, light, gathers=not images)


def _from_private_memory(computed: list[Varying]) -> bool:
    """The guards know the arrays that are indexed, but not those that a list holds."""
    examples = ([value.example] for value in computed if isinstance(value, Column))
    parts = (part.value for example in examples for part in walk(example))
    return all(is_private(part) for part in parts if type(part) in ARRAYS)


def _unused(computed: list[Varying], leaves: list[Varying]) -> list[Callable[[Rows], Any]]:
    """Reads of the values that the sample leaves out, but whose errors torch would raise."""
    covered: list[Varying] = []
    checks = []
    for position, value in enumerate([*leaves, *reversed(computed)]):
        if position >= len(leaves):
            if value in covered or not value.inputs:
                continue
            if not isinstance(value, Column):
                raise NotKnown("it loads an image that it doesn't return")
            checks.append(value.read)
        covered += islice(value.lineage(), MAX_OPERATIONS + 1)
        if len(covered) > MAX_OPERATIONS:
            raise NotKnown("it computes too much")
    return checks


def _with_checks(read: Reader, checks: list[Reader]) -> Reader:
    def checked(rows: Rows) -> Any:
        for check in checks:
            check(rows)
        return read(rows)

    return checked if checks else read
