"""Masks as the model gets them, against the masks that are stored."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.findings import Severity
from stoker.integrity.pipeline import labels, limits
from stoker.integrity.pipeline.samples import spelled
from stoker.integrity.pipeline.spatial.classes import Classes, classes_of
from stoker.integrity.pipeline.spatial.targets import names_mask
from stoker.integrity.pipeline.split import ProbeResults, Split
from stoker.units import count

#: What padding and rotation fill a mask with.
_FILLS = frozenset((0, -1, *limits.IGNORED_LABELS))
#: What a training step does to mend a mask.
_MULTIPLIES, _BINARISES = r"\* 255|mul_?\(255", r"/ 255|div_?\(255|(>|==|!=) \d|clamp|\.bool\("
#: A first argument that is a variable, and not a setting.
_NOT_AN_IMAGE = re.compile(r"(?!im|x\b|frame|kernel|radius|sigma|self\.)[a-z]\w*\b(?!=)")
NEAREST = (
    "Resize and rotate masks with the nearest pixel: Image.NEAREST, InterpolationMode.NEAREST or "
    'tv_tensors.Mask, interpolation=cv2.INTER_NEAREST as a keyword, or mode="nearest".'
)


@dataclass(frozen=True)
class SeenMask:
    key: Any
    served: Classes
    stored: Classes | None
    is_whole: bool
    #: Height and width: its own, and its image's.
    shape: tuple[int, ...]
    image_shape: tuple[int, ...]


def seen_mask(key: Any, mask: np.ndarray, image: np.ndarray, stored: Classes | None) -> SeenMask:
    is_whole = mask.dtype.kind in "biu"
    # Resampling leaves rounding errors, even inside an area.
    mask = mask if is_whole else mask.astype(np.float64).round(6)
    return SeenMask(key, classes_of(mask), stored, is_whole, mask.shape[-2:], image.shape[-2:])


class MaskCheck:
    """Of one field. Reports the first fault that it finds, which often explains the later ones."""

    def __init__(self, split: Split, notes: ProbeResults, path: str, seen: list[SeenMask]) -> None:
        self.split, self.notes, self.path, self.seen = split, notes, path, seen

    def run(self) -> None:
        self._sizes()
        any(check() for check in (self._emptied, self._scaled, self._interpolated, self._range))

    def _having(self, test: Callable[[SeenMask], Any], least: int = 2) -> list[SeenMask]:
        found = list(filter(test, self.seen))
        return found if len(found) >= least else []

    def _report(
        self,
        severity: Severity,
        bad: list[SeenMask],
        what: str,
        fix: str,
        kind: str = "bad-targets",
    ) -> bool:
        where = f"In {len(bad):,} of {count(len(self.seen), 'sample')}, {spelled(self.path)}"
        keys = (self.split.identify(each.key) for each in bad)
        self.notes.report(kind, severity, self.split.place(), f"{where} {what}.", fix, keys)
        return True

    def _sizes(self) -> None:
        """A mask at a fraction of the image's size is common, so only these two cases count."""
        turned = self._having(lambda m: m.image_shape != m.shape == m.image_shape[::-1], 1)
        unequal = self._having(lambda m: m.shape != m.image_shape, 1)
        if bad := turned or (unequal if len(unequal) < len(self.seen) / 2 else []):
            self._report(
                "error",
                bad,
                f"differs in size from its image: {list(bad[0].shape)} against "
                f"{list(bad[0].image_shape)}",
                "Give both the same size. Pillow and OpenCV take (width, height), and "
                "torchvision (height, width). EXIF rotation may turn only the image.",
                "target-mismatch",
            )

    def _emptied(self) -> bool:
        if any(len(mask.served.values) > 1 for mask in self.seen):
            return False
        lost = self._having(
            lambda m: m.stored and m.stored.foreground >= limits.MIN_FOREGROUND, limits.MIN_EMPTIED
        )
        return bool(lost) and self._report(
            "error",
            lost,
            f"is all {_listed(lost[0].served.values)}, though the stored mask has "
            f"{_stored_text(lost[0])}. No mask has two values",
            "Keep ToTensor and any division by 255 away from masks, and check the values that they "
            "are compared with. Use torch.from_numpy(np.array(mask)).long().",
        )

    def _scaled(self) -> bool:
        if self.split.program.step_has(_MULTIPLIES):
            return False
        if divided := self._having(lambda mask: _is_divided(mask, names_mask(self.path))):
            what = f"holds {_listed(divided[0].served.solid)}: its classes were divided by 255"
            fix = "Keep ToTensor away from masks. Use torch.from_numpy(np.array(mask)).long()."
            return self._report("error", divided, what, fix)
        if normalised := self._having(_is_normalised):
            what = f"holds {_listed(normalised[0].served.solid)}: it was normalised like an image"
            return self._report("warning", normalised, what, "Apply Normalize to images only.")
        return False

    def _interpolated(self) -> bool:
        if not (bad := self._having(lambda mask: _invented(mask, names_mask(self.path)))):
            return False
        first = bad[0]
        invented = _listed(_invented(first, True))
        what = f"has values that lie only along its edges, such as {invented}"
        what += f". The stored mask has {_stored_text(first)}" if first.stored else ""
        # Soft edges on a black and white picture are usual with a binary loss.
        is_soft = not any(mask.is_whole or len(mask.served.solid) > 2 for mask in bad)
        if is_soft and _blurs_masks(self.split) and all(max(m.served.values) <= 1 for m in bad):
            return False
        is_soft = is_soft and not any(map(_has_class_numbers, bad))
        return self._report("note" if is_soft else "error", bad, what, NEAREST)

    def _range(self) -> bool:
        values = frozenset().union(*(mask.served.values for mask in self.seen))
        if not self.seen[0].is_whole or self.split.program.step_has(_BINARISES):
            return False
        size = labels.class_count(self.split)
        # A list of classes often leaves the background out, and stacks hold objects, not classes.
        over = self._having(lambda m: size and max(m.served.values - _FILLS, default=0) > size)
        if over and "masks" not in self.path:
            what = f"holds {_listed(over[0].served.values)}, but there are {size} classes"
            return self._report("warning", over, what, "Map the stored values to classes.")
        if values == {0, 255} and not self.split.bare:
            what = "holds only 0 and 255, which a loss takes for an ignored or unknown class"
            return self._report("warning", self.seen, what, "Use (mask > 0), for classes 0 and 1.")
        return False


def _invented(mask: SeenMask, is_named: bool) -> frozenset[float]:
    served, stored = mask.served, mask.stored
    if len(served.solid) < 2:
        return frozenset()
    if stored is None:
        blended = served.blended - served.solid
        is_map = mask.is_whole or (is_named and all(v.is_integer() for v in served.solid))
        return blended if is_map and len(blended) > 1 else frozenset()
    thin = served.values - served.solid - stored.values - _FILLS
    # Mapping classes to others never makes more of them.
    has_more = len(served.values - _FILLS) > len(stored.values - _FILLS)
    is_remapped = not served.solid <= stored.values | _FILLS
    blended = thin & served.blended
    return thin if has_more and len(blended) > is_remapped else frozenset()


def _blurs_masks(split: Split) -> bool:
    """Whether the source blurs an array that is not named as the image."""
    calls = split.program.calls("(?i).*(blur|gaussian|feather).*")
    is_direct = any(_NOT_AN_IMAGE.match(call.value) for call in calls)
    return is_direct or split.program.has(r"mask\w*\.filter\(")


def _has_class_numbers(mask: SeenMask) -> bool:
    return mask.stored is not None and max(mask.stored.values) < 128


def _is_divided(mask: SeenMask, is_named: bool) -> bool:
    classes = np.array(sorted(mask.served.solid - {0, 1})) * 255
    if not len(classes) or not np.allclose(classes, classes.round(), atol=1e-3):
        return False
    if mask.stored is None:
        return is_named and 0 < classes.min() <= classes.max() < 32
    return classes.max() < 128 and set(classes.round().tolist()) <= mask.stored.values


def _is_normalised(mask: SeenMask) -> bool:
    low = min(mask.served.solid, default=0)
    is_map = mask.stored is not None and not mask.stored.in_colours
    return is_map and low < 0 and not float(low).is_integer()


def _stored_text(mask: SeenMask) -> str:
    stored: Any = mask.stored
    return count(len(stored.values), "colour") if stored.in_colours else _listed(stored.values)


def _listed(values: frozenset[float]) -> str:
    some = sorted(values)[len(values) // 10 :: -(-len(values) // 5)]
    return ", ".join(f"{value:.3g}" for value in some) + " and others" * (len(values) > 5)
