"""RandAugment, TrivialAugmentWide and AutoAugment, on Pillow images.

Their steps share the first arguments: how to warp, then those named below. A table follows, with
a row for each operation: its code, whether it has a sign and magnitudes; then those.
"""

import math
from typing import Any

from numba import float32

from stoker.compat import vision
from stoker.fallback import need
from stoker.transforms.kernels import colour
from stoker.transforms.kernels.draws import rand, randint
from stoker.transforms.kernels.interpreter import append, step
from stoker.transforms.kernels.native import helper, put
from stoker.transforms.program import Step
from stoker.transforms.steps.arithmetic import pillow_arithmetic
from stoker.transforms.steps.builder import Builder, is_v2, translates, whole_numbers
from stoker.transforms.steps.warps import IS_V2, affine, how_to_warp, rotate

BLEND, LOOK_UP, ARITHMETIC, BY_SIZE, BINS, ROWS, COUNT, BIN, TABLE = range(6, 15)
#: The first eight are in the order of the colour kernels' own codes.
CODES = (
    *("Brightness", "Contrast", "Color", "Sharpness"),
    *("Posterize", "Solarize", "AutoContrast", "Equalize"),
    *("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Invert", "Identity"),
)
SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE, INVERT = range(8, 14)
SOLARIZE = colour.SOLARIZE


@helper
def _row(arguments: Any, number: int) -> int:
    return TABLE + number * (3 + int(arguments[BINS]))


@helper
def _apply(draft: Any, arguments: Any, row: int, bin: int, negative: bool) -> None:
    code, amount = int(arguments[row]), arguments[row + 3 + bin]
    if arguments[BY_SIZE] and TRANSLATE_X <= code <= TRANSLATE_Y:  # As torch.linspace rounds.
        end = float32(150.0 / 331.0 * (draft.width if code == TRANSLATE_X else draft.height))
        last = int(arguments[BINS]) - 1
        gap = end / float32(last)
        amount = gap * float32(bin) if 2 * bin < last else end - gap * float32(last - bin)
    amount = -amount if negative else amount
    centre = draft.width / 2, draft.height / 2
    if code < 4:
        put(append(draft), (arguments[BLEND], code, 1.0 + amount, arguments[ARITHMETIC]))
    elif code < 8:
        put(append(draft), (arguments[LOOK_UP], code - 4, amount))
    elif code <= SHEAR_Y:
        lean = math.degrees(math.atan(amount))
        angles = 0.0, lean * (code == SHEAR_X), lean * (code == SHEAR_Y)
        affine(draft, arguments, angles, 1.0, (0.0, 0.0), (0.0, 0.0))
    elif code <= TRANSLATE_Y:
        shift = 1.0 * int(amount) * (code == TRANSLATE_X), 1.0 * int(amount) * (code == TRANSLATE_Y)
        affine(draft, arguments, (0.0, 0.0, 0.0), 1.0, centre, shift)
    elif code == ROTATE:
        rotate(draft, arguments, amount, centre)
    elif code == INVERT:
        put(append(draft), (arguments[LOOK_UP], SOLARIZE, 0))


@helper
def _negative(draft: Any, arguments: Any, row: int) -> bool:
    if not arguments[row + 1]:
        return False
    return rand(draft.state) <= 0.5 if arguments[IS_V2] else randint(draft.state, 2) == 1


@step
def _at_random(draft: Any, arguments: Any) -> None:
    """COUNT operations, at the magnitude BIN, or at a random one if that is negative."""
    for _ in range(int(arguments[COUNT])):
        row, bin = _row(arguments, randint(draft.state, int(arguments[ROWS]))), int(arguments[BIN])
        if bin < 0:
            bin = randint(draft.state, int(arguments[BINS])) if arguments[row + 2] else 0
        _apply(draft, arguments, row, bin, _negative(draft, arguments, row))


@step
def _by_policy(draft: Any, arguments: Any) -> None:
    """COUNT policies follow the table, each twice (row number, probability, magnitude)."""
    at = _row(arguments, int(arguments[ROWS])) + 6 * randint(draft.state, int(arguments[COUNT]))
    chances, signs = (0.0, 0.0), (0, 0)
    if not arguments[IS_V2]:
        chances = rand(draft.state), rand(draft.state)
        signs = randint(draft.state, 2), randint(draft.state, 2)
    for turn in range(2):
        row, bin = _row(arguments, int(arguments[at])), int(arguments[at + 2])
        if (rand(draft.state) if arguments[IS_V2] else chances[turn]) <= float32(arguments[at + 1]):
            negative = arguments[row + 1] != 0 and signs[turn] == 0
            if arguments[IS_V2]:
                negative = _negative(draft, arguments, row)
            _apply(draft, arguments, row, bin, negative)
        at += 3


def _arguments(transform: Any, builder: Builder, bins: int, count: int, bin: int) -> list[Any]:
    space = vision.augmentation_space(transform, bins)
    by_size = type(transform).__name__ != "TrivialAugmentWide"
    arguments = [*how_to_warp(transform, builder.form), colour.blend, colour.look_up]
    arguments += [pillow_arithmetic(), by_size, bins, len(space), count, bin]
    for name, (magnitudes, signed) in space.items():
        scale = 255.0 if name == "Solarize" and is_v2(transform) else 1
        arguments += [CODES.index(name), signed, bool(magnitudes)]
        arguments += [scale * magnitude for magnitude in magnitudes or [0.0] * bins]
    return arguments


@translates("RandAugment", "TrivialAugmentWide")
def _rand_augment(transform: Any, builder: Builder) -> None:
    (bins,), count, bin = whole_numbers(transform.num_magnitude_bins, 2), 1, -1
    if type(transform).__name__ == "RandAugment":
        count, bin = whole_numbers([transform.num_ops, transform.magnitude], 0)
        need(bin < bins, "its magnitude is out of range")
    arguments = tuple(_arguments(transform, builder, bins, count, bin))
    builder.add(Step(_at_random, arguments, random=True, operations=count))


@translates("AutoAugment")
def _auto_augment(transform: Any, builder: Builder) -> None:
    policies, space = vision.policies(transform), vision.augmentation_space(transform, 10)
    need(policies, "it has no policies")
    arguments = _arguments(transform, builder, 10, len(policies), 0)
    for first, second in policies:
        for name, probability, bin in (first, second):
            need((bin is not None) == bool(space[name][0]), f"its magnitude for {name} is unusual")
            arguments += [list(space).index(name), float(probability), range(10).index(bin or 0)]
    builder.add(Step(_by_policy, tuple(arguments), random=True, operations=2))
