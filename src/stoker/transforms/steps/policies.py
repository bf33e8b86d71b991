"""Steps that pick augmentations from a table.

Their words are a `_PolicyArgs`, then for each row a `_Row` and its magnitudes, and then for
AutoAugment a `_PolicyStep` for each step of each policy.
"""

import math
from typing import Any, NamedTuple

from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.compiler.layout import word_count
from stoker.transforms.form import Form
from stoker.transforms.kernels.arguments import skip, unpack, write_call
from stoker.transforms.kernels.colour import BlendArgs, blend
from stoker.transforms.kernels.draws import rand, randint
from stoker.transforms.kernels.interpreter import append, step
from stoker.transforms.kernels.levels import LookUpArgs, look_up
from stoker.transforms.kernels.native import Routine, float32, helper
from stoker.transforms.operations import Arithmetic, Augmentation
from stoker.transforms.steps.base import Step, check_sizes, lower
from stoker.transforms.steps.colour import installed
from stoker.transforms.steps.warps import WarpMethod, add_affine, add_rotation, warp_method


class _Table(NamedTuple):
    warp: WarpMethod
    blend: Routine
    look_up: Routine
    arithmetic: Arithmetic
    rows: int
    bins: int
    #: 0 if translations use their rows' magnitudes.
    max_translation: float
    integer_signs: bool


class _PolicyArgs(NamedTuple):
    table: _Table
    #: How many rows RandAugment applies, or how many policies AutoAugment has.
    number: int
    #: RandAugment's. -1 if it is drawn.
    bin: int = -1
    #: AutoAugment's.
    draws_ahead: bool = False


class _Row(NamedTuple):
    augmentation: Augmentation
    signed: bool
    has_magnitudes: bool


class _PolicyStep(NamedTuple):
    row: int
    p: float
    bin: int


_ARGS_WORDS, _ROW_WORDS, _STEP_WORDS = map(word_count, (_PolicyArgs, _Row, _PolicyStep))


@helper
def _row_words(words: Any, table: _Table, number: int) -> Any:
    return skip(words, _ARGS_WORDS + number * (_ROW_WORDS + table.bins))


@helper
def _apply(draft: Any, table: _Table, row_words: Any, bin: int, negative: bool) -> None:
    kind, amount = unpack(_Row, row_words).augmentation, row_words[_ROW_WORDS + bin]
    along_x = kind == Augmentation.SHEAR_X or kind == Augmentation.TRANSLATE_X
    translates = kind == Augmentation.TRANSLATE_X or kind == Augmentation.TRANSLATE_Y
    if translates and table.max_translation:  # Rounded as `torch.linspace` rounds.
        end = float32(table.max_translation * (draft.width if along_x else draft.height))
        last = table.bins - 1
        gap = end / float32(last)
        amount = gap * float32(bin) if 2 * bin < last else end - gap * float32(last - bin)
    amount = -amount if negative else amount
    centre = draft.width / 2, draft.height / 2
    if kind <= Augmentation.SHARPNESS:
        write_call(append(draft), table.blend, BlendArgs(kind, 1.0 + amount, table.arithmetic))
    elif kind <= Augmentation.EQUALIZE:
        write_call(append(draft), table.look_up, LookUpArgs(kind, amount))
    elif kind <= Augmentation.SHEAR_Y:
        shear = math.degrees(math.atan(amount))
        angles = 0.0, shear * along_x, shear * (not along_x)
        add_affine(draft, table.warp, angles, 1.0, (0.0, 0.0), (0.0, 0.0))
    elif translates:
        shift = 1.0 * int(amount) * along_x, 1.0 * int(amount) * (not along_x)
        add_affine(draft, table.warp, (0.0, 0.0, 0.0), 1.0, centre, shift)
    elif kind == Augmentation.ROTATE:
        add_rotation(draft, table.warp, amount, centre)
    elif kind == Augmentation.INVERT:
        write_call(append(draft), table.look_up, LookUpArgs(Augmentation.SOLARIZE, 0.0))


@helper
def _draw_negative(draft: Any, table: _Table, row: _Row) -> bool:
    if not row.signed:
        return False
    return randint(draft.state, 2) == 1 if table.integer_signs else rand(draft.state) <= 0.5


@step
def _rand_augment(draft: Any, words: Any) -> None:
    args = unpack(_PolicyArgs, words)
    for _ in range(args.number):
        row_words = _row_words(words, args.table, randint(draft.state, args.table.rows))
        row, bin = unpack(_Row, row_words), args.bin
        if bin < 0:
            bin = randint(draft.state, args.table.bins) if row.has_magnitudes else 0
        _apply(draft, args.table, row_words, bin, _draw_negative(draft, args.table, row))


@step
def _auto_augment(draft: Any, words: Any) -> None:
    args = unpack(_PolicyArgs, words)
    policies = _row_words(words, args.table, args.table.rows)
    first = 2 * randint(draft.state, args.number)
    chances, signs = (0.0, 0.0), (0, 0)
    if args.draws_ahead:
        chances = rand(draft.state), rand(draft.state)
        signs = randint(draft.state, 2), randint(draft.state, 2)
    for place in range(2):
        chosen = unpack(_PolicyStep, skip(policies, (first + place) * _STEP_WORDS))
        if (chances[place] if args.draws_ahead else rand(draft.state)) <= float32(chosen.p):
            row_words = _row_words(words, args.table, chosen.row)
            row = unpack(_Row, row_words)
            if args.draws_ahead:
                negative = row.signed and signs[place] == 0
            else:
                negative = _draw_negative(draft, args.table, row)
            _apply(draft, args.table, row_words, chosen.bin, negative)


def _table(table: ops.PolicyTable) -> _Table:
    check_sizes(len(table.rows), table.bins - 1)
    return _Table(
        warp=warp_method(table.warp),
        blend=blend,
        look_up=look_up,
        arithmetic=installed(Arithmetic.PILLOW),
        rows=len(table.rows),
        bins=table.bins,
        max_translation=table.max_translation or 0,
        integer_signs=table.integer_signs,
    )


def _rows(table: ops.PolicyTable) -> tuple[tuple[_Row, tuple[float, ...]], ...]:
    lengths = {len(row.magnitudes) for row in table.rows}
    need(lengths <= {0, table.bins}, "a row has not one magnitude for each bin")
    zeros = (0.0,) * table.bins
    return tuple(
        (_Row(row.augmentation, row.signed, bool(row.magnitudes)), tuple(row.magnitudes or zeros))
        for row in table.rows
    )


@lower.register
def _lower_rand_augment(op: ops.RandAugment, form: Form) -> Step:
    check_sizes(op.count, least=0)
    need(op.bin is None or 0 <= op.bin < op.table.bins, "its magnitude is out of range")
    args = _PolicyArgs(_table(op.table), op.count, bin=-1 if op.bin is None else op.bin)
    return Step(_rand_augment, (args, _rows(op.table)), random=True, max_calls=op.count)


@lower.register
def _lower_auto_augment(op: ops.AutoAugment, form: Form) -> Step:
    need(op.policies, "it has no policies")
    steps = tuple(_PolicyStep(s.row, s.p, s.bin) for a, b in op.policies for s in (a, b))
    need(all(0 <= s.row < len(op.table.rows) for s in steps), "a policy names no row")
    need(all(0 <= s.bin < op.table.bins for s in steps), "a magnitude is out of range")
    args = _PolicyArgs(_table(op.table), len(op.policies), draws_ahead=op.draws_ahead)
    return Step(_auto_augment, (args, _rows(op.table), steps), random=True, max_calls=2)
