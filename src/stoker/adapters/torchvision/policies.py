"""Translators for RandAugment, TrivialAugmentWide and AutoAugment, on Pillow images."""

from typing import Any

from stoker.adapters.torchvision.attributes import translates, warp_of, whole_numbers
from stoker.compat import vision
from stoker.fallback import need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form

#: By torchvision's names in upper case.
_AUGMENTATIONS = {kind.name.replace("_", ""): kind for kind in ops.Augmentation}
_AUGMENTATIONS["COLOR"] = ops.Augmentation.SATURATION
#: As a share of the side. TrivialAugmentWide's translations are in pixels instead.
MAX_TRANSLATION = 150.0 / 331.0
AUTO_AUGMENT_BINS = 10


def _table(transform: Any, form: Form, bins: int, max_translation: float | None) -> ops.PolicyTable:
    warp, is_v2, rows = warp_of(transform, form), vision.is_v2(transform), []
    for name, (magnitudes, signed) in vision.augmentation_space(transform, bins).items():
        scale = 255.0 if name == "Solarize" and is_v2 else 1  # v2's thresholds run from 0 to 1.
        scaled = tuple(scale * magnitude for magnitude in magnitudes)
        rows.append(ops.PolicyRow(_AUGMENTATIONS[name.upper()], scaled, signed))
    return ops.PolicyTable(tuple(rows), bins, warp, max_translation, integer_signs=not is_v2)


@translates("RandAugment")
def _rand_augment(transform: Any, form: Form) -> list[ops.Operation]:
    (bins,) = whole_numbers(transform.num_magnitude_bins, 2)
    count, bin = whole_numbers([transform.num_ops, transform.magnitude], 0)
    return [ops.RandAugment(_table(transform, form, bins, MAX_TRANSLATION), count, bin)]


@translates("TrivialAugmentWide")
def _trivial_augment(transform: Any, form: Form) -> list[ops.Operation]:
    (bins,) = whole_numbers(transform.num_magnitude_bins, 2)
    return [ops.RandAugment(_table(transform, form, bins, None))]


@translates("AutoAugment")
def _auto_augment(transform: Any, form: Form) -> list[ops.Operation]:
    table = _table(transform, form, AUTO_AUGMENT_BINS, MAX_TRANSLATION)
    names = list(vision.augmentation_space(transform, AUTO_AUGMENT_BINS))

    def step(name: str, p: float, bin: int | None) -> ops.PolicyStep:
        row = names.index(name)
        has_magnitudes = bool(table.rows[row].magnitudes)
        need((bin is not None) == has_magnitudes, f"its magnitude for {name} is unusual")
        return ops.PolicyStep(row, float(p), range(AUTO_AUGMENT_BINS).index(bin or 0))

    policies = tuple((step(*first), step(*second)) for first, second in vision.policies(transform))
    return [ops.AutoAugment(table, policies, draws_ahead=not vision.is_v2(transform))]
