"""Makes some batches as the loader would, and checks their tokens and that they can be sent."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.batches.padding import check_padding
from stoker.integrity.pipeline.batches.token_labels import LabelCheck
from stoker.integrity.pipeline.batches.tokens import TokenBatch, tokens_of
from stoker.integrity.pipeline.epochs import start_epoch
from stoker.integrity.pipeline.objects import special_tokens
from stoker.integrity.pipeline.order import plain_keys
from stoker.integrity.pipeline.pickling import send_error
from stoker.integrity.pipeline.samples import fields_of
from stoker.integrity.pipeline.split import ProbeDeadline, ProbeResults, Split, samplers_of
from stoker.record.unpicklable import describe


def check_batches(split: Split, notes: ProbeResults) -> list[str]:
    """Returns the fields that hold tokens, their mask and their labels."""
    has_tokens, clock = False, ProbeDeadline(split.seconds)
    for _, batch in islice(_batches(split, limits.SMALL_BATCH), limits.SMALL_BATCHES):
        if split.loader.num_workers and _report_unsendable(split, notes, batch):
            break
        has_tokens = tokens_of(fields_of(batch), []) is not None
        if has_tokens or clock.is_up() or not split.loader.num_workers:
            break
    found: list[TokenBatch] = []
    for keys, batch in islice(_batches(split), limits.MAX_BATCHES * has_tokens):
        found += filter(None, [tokens_of(fields_of(batch), keys)])
        if clock.is_up() and len(found) >= limits.MIN_BATCHES:
            break
    if not found:
        return []
    special = special_tokens([split.loader.collate_fn, split.dataset]) or split.program.tokens
    check_padding(split, notes, found, special)
    LabelCheck(split, notes, found, special).run()
    return found[0].paths


def _batches(split: Split, most: int | None = None) -> Iterator[tuple[list[Any], Any]]:
    """With their keys, which a stream lacks. Cut to `most` samples, if `collate_fn` allows it."""
    start_epoch(split, 0)
    if split.is_stream:
        samples, size = iter(split.dataset), split.loader.batch_size or 1
        while some := list(islice(samples, size)):
            yield [], split.collate(some)
        return
    for batch in samplers_of(split.loader)[0]:
        keys = plain_keys(batch if split.batches else [batch])
        try:
            made = _collated(split, keys[:most])
        except Exception:  # The user's code may raise anything. It does so again if it is at fault.
            made = _collated(split, keys)
        yield keys, made


def _collated(split: Split, keys: list[Any]) -> Any:
    if split.batches and (together := getattr(split.dataset, "__getitems__", None)):
        return split.collate(together(keys))
    return split.collate([split.dataset[key] for key in keys])


def _report_unsendable(split: Split, notes: ProbeResults, batch: Any) -> bool:
    if not (error := send_error(batch)):
        return False
    found = describe(batch, error)
    effect = "raises" if split.is_stokers else "loses the batch, and the loop waits for it for ever"
    notes.report(
        "worker-hang",
        "error",
        split.name,
        f"{found['field']} is a {found['type']}, which a worker can't pickle ({found['error']}). "
        f"The loader then {effect}.",
        "Call .detach() on it, or make it under torch.no_grad()."
        if found["type"] == "Tensor"
        else "Return tensors, arrays, numbers, strings, and lists or dicts of them.",
    )
    return True
