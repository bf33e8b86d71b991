"""The labels of a model of text: which tokens count for the loss."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stoker.findings import Severity
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.batches.tokens import TokenBatch, end_runs
from stoker.integrity.pipeline.objects import SpecialTokens
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.units import count

IGNORED = -100
_CAUSAL_MODEL = r"transformers\..*(ForCausalLM|LMHeadModel)"
_OWN_LOSS = r"(?i)\w*(cross_?entropy|nll_?loss)\w*"


class _Row(NamedTuple):
    key: Any
    ids: np.ndarray
    attended: np.ndarray
    labels: np.ndarray

    @property
    def counted(self) -> np.ndarray:
        return self.labels[self.labels != IGNORED]


class LabelCheck:
    def __init__(
        self,
        split: Split,
        notes: ProbeResults,
        batches: list[TokenBatch],
        special: SpecialTokens | None,
    ) -> None:
        self.split, self.notes, self.special = split, notes, special
        self.rows = [row for batch in batches for row in _rows(batch)]
        self.task = _task(self.rows, special) if self.rows else None

    def run(self) -> None:
        if not self.rows:
            return
        self._nothing_counts()
        if self.task in ("causal", "shifted", "translation"):
            self._padding_counts()
            if not self.split.evaluates:
                self._never_ends()
        if self.task == "shifted":
            self._shifted_twice()

    def _report(self, severity: Severity, bad: list[_Row], what: str, fix: str) -> None:
        proof = f"In {len(bad):,} of {count(len(self.rows), 'row')}, {what}."
        keys = (self.split.identify(row.key) for row in bad if row.key is not None)
        self.notes.report("bad-targets", severity, self.split.name, proof, fix, keys)

    def _nothing_counts(self) -> None:
        empty = [row for row in self.rows if not len(row.counted)]
        share = len(empty) / len(self.rows)
        # Random masking passes over a short row now and then.
        if share >= (0.9 if self.task == "masked" else limits.IGNORED_ROWS):
            self._report(
                "error" if share > 0.25 else "warning",
                empty,
                "every label is -100, so nothing counts for the loss",
                "Check that truncation leaves the answer, and that the response template is found "
                "among the tokens. Drop the rows that have no answer left.",
            )

    def _padding_counts(self) -> None:
        program = self.split.program
        has_own_mask = program.calls(_OWN_LOSS) and program.step_has("mask")
        if program.has("ignore_index") or program.step_has("-100") or has_own_mask:
            return
        # One pad token that counts may be the end token.
        if len(bad := [row for row in self.rows if self._counted_padding(row) > 1]) > 1:
            share = sum(map(self._counted_padding, bad)) / sum(len(r.counted) for r in self.rows)
            what = f"padding counts for the loss: it is {share:.0%} of all labels"
            fix = "Set the labels to -100 where the attention mask is 0."
            self._report("warning", bad, what, fix)

    def _counted_padding(self, row: _Row) -> int:
        if self.task != "translation" and not row.attended.all():
            return int(np.sum(row.labels[~row.attended] != IGNORED))
        pad = self.special.pad if self.special else None
        return 0 if pad is None else int(end_runs(row.labels[None], pad)[0])

    def _never_ends(self) -> None:
        rows = [row for row in self.rows if len(row.counted)]
        if len(rows) < limits.MIN_ROWS or (end := self._end_token(rows)) is None:
            return
        if any(end in row.counted for row in rows):
            return
        # A chat template ends each turn with a token of its own.
        others = self.special.others if self.special else frozenset()
        if np.mean([not others.isdisjoint(row.counted[-3:].tolist()) for row in rows]) > 0.25:
            return
        never = f"the end token ({end}) never counts for the loss, so the model won't learn to stop"
        if self.task != "translation" and any(_hides(row, end) for row in rows):
            fix = (
                "Give the tokenizer a pad token of its own, or hide padding by the attention mask "
                "and not by its id."
            )
            self._report("error", rows, f"{never}. It is in the inputs, with the label -100", fix)
        elif self.task == "translation" or len({int(row.attended.sum()) for row in rows}) > 1:
            # Blocks of one length, cut from running text, need no end.
            fix = "Append tokenizer.eos_token to each text, and keep it when you truncate."
            self._report("warning", rows, f"{never}. The texts don't end with it", fix)

    def _end_token(self, rows: list[_Row]) -> int | None:
        if self.special and self.special.eos is not None:
            return self.special.eos
        lasts = Counter(int(row.ids[row.attended][-1]) for row in rows if not row.attended.all())
        token, times = lasts.most_common(1)[0] if lasts else (None, 0)
        return token if self.task == "causal" and times > max(4, 0.9 * lasts.total()) else None

    def _shifted_twice(self) -> None:
        if self.split.program.has_model(_CAUSAL_MODEL) and not self.split.program.calls(_OWN_LOSS):
            what = "the labels are the next tokens already, and the model shifts them again"
            fix = "Pass labels equal to input_ids: a transformers model shifts them itself."
            self._report("error", self.rows, what, fix)


def _rows(batch: TokenBatch) -> Iterator[_Row]:
    if batch.labels is not None:
        attended = np.ones(batch.ids.shape, bool) if batch.attended is None else batch.attended
        keys = batch.keys or [None] * len(batch.ids)
        yield from map(_Row, keys, batch.ids, attended, batch.labels)


def _hides(row: _Row, end: int) -> bool:
    """Whether the row's text ends with the token, after a token that counts."""
    places = np.flatnonzero((row.ids == end) & row.attended)
    return any((row.labels[max(0, place - 2) : place] != IGNORED).any() for place in places)


def _task(rows: list[_Row], special: SpecialTokens | None) -> str | None:
    """None for tags, and for the classes of a whole row."""
    everything = np.hstack([row.counted for row in rows])
    is_text = len(np.unique(everything)) >= limits.MIN_VOCABULARY
    is_text &= max(len(row.labels) for row in rows) >= limits.MIN_TEXT_WIDTH
    if any(row.ids.shape != row.labels.shape for row in rows):
        return "translation" if is_text else None
    ids, labels = np.hstack([row.ids for row in rows]), np.hstack([row.labels for row in rows])
    counted = (labels != IGNORED) & np.hstack([row.attended for row in rows])
    if not counted.any():
        return None
    for task, shift in (("causal", 0), ("shifted", -1)):
        if np.mean((np.roll(ids, shift) == labels)[counted]) > 0.75:
            return task
    if is_text and special and np.mean([_has_own_length(row, special.pad) for row in rows]) > 0.75:
        return "translation"
    is_masked = np.unique(ids[counted], return_counts=True)[1].max() > counted.sum() / 2
    return "masked" if is_masked else None


def _has_own_length(row: _Row, pad: int | None) -> bool:
    """Whether the labels are a text of their own, which is padded to the input's width."""
    is_token = (row.labels != IGNORED) & (row.labels != pad)
    length = int(is_token.sum())
    return bool(length and is_token[:length].all() and length != row.attended.sum())
