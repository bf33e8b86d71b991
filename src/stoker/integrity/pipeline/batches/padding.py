"""How much of a batch is padding, and what would be saved."""

import numpy as np

from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.batches.tokens import TokenBatch, end_runs, guessed_pad
from stoker.integrity.pipeline.objects import SpecialTokens
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.units import count

#: CLIP's text encoder is always given this many.
_CLIP_WIDTH = 77


def check_padding(
    split: Split, notes: ProbeResults, batches: list[TokenBatch], special: SpecialTokens | None
) -> None:
    _check_inputs(split, notes, batches, special)
    if not (lengths := _lengths(batches)) or split.bare:
        return
    total = sum(batch.ids.size for batch in batches)
    padding = 1 - sum(int(own.sum()) for own in lengths) / total
    if padding <= limits.PADDING_SHARE:
        return
    ends = np.cumsum([len(own) for own in lengths])[:-1]
    grouped = np.split(np.sort(np.hstack(lengths)), ends)
    to_longest, by_length = (1 - _padded_size(each) / total for each in (lengths, grouped))
    is_fixed = to_longest >= limits.PADDING_SAVED
    widths = {batch.ids.shape[1] for batch in batches}
    costs = is_fixed or by_length >= limits.GROUPING_SAVED
    notes.report(
        "padding-waste",
        "warning" if costs and widths != {_CLIP_WIDTH} else "note",
        split.name,
        f"{padding:.0%} of the tokens in {count(len(batches), 'batch', 'batches')} are padding: "
        f"rows hold {np.hstack(lengths).mean():,.0f} on average, and are padded to "
        f"{total / sum(map(len, lengths)):,.0f}. "
        + f"Padding to each batch's longest would save {to_longest:.0%} of the tokens. " * is_fixed
        + f"Grouping by length would save {by_length:.0%}.",
        'Pad in collate_fn, with padding="longest" or DataCollatorWithPadding.'
        if is_fixed
        else "Batch rows of like length, with a bucketing sampler, or pack them.",
        details={
            "padding": padding,
            "saved_by_longest": to_longest,
            "saved_by_grouping": by_length,
        },
    )


def _padded_size(lengths: list[np.ndarray]) -> int:
    return sum(len(own) * int(own.max()) for own in lengths)


def _lengths(batches: list[TokenBatch]) -> list[np.ndarray]:
    if masked := [batch.attended.sum(1) for batch in batches if batch.attended is not None]:
        return masked
    if (pad := guessed_pad(batches)) is None:
        return []
    return [batch.ids.shape[1] - end_runs(batch.ids, pad) for batch in batches]


def _check_inputs(
    split: Split, notes: ProbeResults, batches: list[TokenBatch], special: SpecialTokens | None
) -> None:
    """Special tokens that are in the wrong place."""
    masked = [(b.ids, b.attended) for b in batches if b.attended is not None]
    rows = [row[mask] for ids, attended in masked for row, mask in zip(ids, attended, strict=True)]
    if special is None or not rows:
        return
    doubled = sum(row[:2].tolist() == [special.bos] * 2 for row in rows)
    unmasked = sum(row[-3:].tolist() == [special.pad] * 3 for row in rows)
    if doubled > len(rows) / 2:
        proof = f"{doubled:,} of {count(len(rows), 'row')} begin with the start token twice."
        fix = "A chat template adds it already, so tokenize with add_special_tokens=False."
        notes.report("bad-values", "warning", split.name, proof, fix)
    elif unmasked > len(rows) / 2:
        proof = (
            f"The attention mask covers the padding in {unmasked:,} of {count(len(rows), 'row')}."
        )
        notes.report("bad-values", "warning", split.name, proof, "Pad the mask with zeros.")
