"""Decides what is packed: the dataset as it is, or what comes before its random transforms."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from stoker import handles
from stoker.anatomy import attributes
from stoker.errors import StokerError
from stoker.isolate import isolated
from stoker.randomness import GLOBAL_GENERATORS, fingerprint, held_generators, seed_globals
from stoker.storage import sizes
from stoker.storage.samples import images
from stoker.storage.samples.columns import to_columns
from stoker.storage.samples.frozen import Freezer, digest
from stoker.storage.samples.structure import Leaf, Node, is_image
from stoker.storage.writing import steps


@dataclass
class Source:
    dataset: Any
    max_side: int | None
    #: From a few samples: their structure, mean size in memory, and one digest of them all.
    like: Node | None = None
    sample_bytes: float = 0.0
    witness: str = ""
    #: The attributes whose random transforms were left out, and the first of those transforms.
    left_out: list[str] = field(default_factory=list)
    transform: Any = None

    def frozen(self, fetch: Callable[[], Any], index: int) -> tuple[Any, int]:
        """A sample's copy, and the memory that it takes."""
        try:
            with images.opened_files() as opened:
                sample = fetch()
            freezer = Freezer(opened, self.max_side)
            copied = freezer.freeze(sample)
        except StopIteration:
            raise
        except Exception as error:  # The user's code may raise anything.
            cause = error if isinstance(error, StokerError) else f"{type(error).__name__}: {error}"
            raise StokerError(f"the sample at index {index} can't be packed: {cause}") from error
        if freezer.n_bytes > sizes.MAX_SAMPLE_BYTES:
            raise StokerError(f"the sample at index {index} is over 2 GB, too large for a pack")
        return copied, freezer.n_bytes + freezer.n_values * sizes.VALUE_OVERHEAD_BYTES

    def at(self, index: int) -> tuple[Any, int]:
        return self.frozen(lambda: self.dataset[index], index)


def source_of(dataset: Any, max_side: int | None) -> Source:
    if not isinstance(dataset, IterableDataset) and not len(dataset):
        raise StokerError("the dataset is empty, so there is nothing to pack")
    source = Source(steps.rebuilt(dataset, _undecoded), max_side)
    if not _probe(source):
        source = _before_random_steps(dataset, max_side)
    if max_side and source.like and not _may_hold_images(source.like):
        raise StokerError(
            "max_side shrinks Pillow images, and these samples hold none. "
            "Omit it, or pack the dataset without the transform that makes tensors of them."
        )
    return source


def _may_hold_images(node: Node) -> bool:
    if isinstance(node, Leaf):
        return node.type in ("image", "json")
    return is_image(node) or any(map(_may_hold_images, node.children))


def _before_random_steps(dataset: Any, max_side: int | None) -> Source:
    """Leaves out the fewest steps that make the samples fixed, with no work done after them."""
    found = steps.named_in(dataset)
    for names in steps.choices(list(found)):
        plain = steps.rebuilt(dataset, partial(steps.without, names, steps.unchanged))
        source = Source(steps.rebuilt(plain, _undecoded), max_side)
        source.left_out, source.transform = list(names), found[names[0]]
        if steps.come_last(dataset, names) and _probe(source):
            return source
    raise StokerError(
        f"{type(dataset).__name__} gives other samples each time, and a pack would freeze one "
        "draw. Pack a dataset that stops before its first random step, "
        "and give the rest to PackedDataset(transform=)."
    )


def _probe(source: Source) -> bool:
    """Fill in what a few samples tell. False if they are random."""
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


def _some(source: Source) -> list[tuple[Any, int]]:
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


def _undecoded(leaf: Any) -> Any:
    """A plain ImageFolder's files need no decoding to be packed."""
    own = attributes(leaf)
    is_plain = (
        f"{type(leaf).__module__}.{type(leaf).__name__}"
        == "torchvision.datasets.folder.ImageFolder"
    )
    if not is_plain or own["transform"] not in (None, steps.unchanged):
        return leaf
    if getattr(own["loader"], "__name__", "") not in ("default_loader", "pil_loader"):
        return leaf
    twin = copy.copy(leaf)
    twin.loader = images.read_rgb
    return twin
