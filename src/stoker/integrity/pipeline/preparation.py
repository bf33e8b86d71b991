"""Whether training and evaluation scale their inputs alike, and order their colours alike.

Augmentation changes single images a great deal, so each test is of something that it leaves alone.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from stoker.findings import Severity
from stoker.inspection.datasets import attributes, walk
from stoker.integrity.pipeline import limits
from stoker.integrity.pipeline.served import ServedSamples
from stoker.integrity.pipeline.spatial.levels import Levels
from stoker.integrity.pipeline.split import ProbeResults

#: The training step may finish the preparation, as it does after augmentation on a GPU.
_PREPARES = r"Normalize|(/ |div_?\()255|(?i:augment|gpu_?(aug|transform))"
_SCALE_FIX = "Give both the same scaling and the same Normalize, with the training set's figures."
_ORDER_FIX = "cv2.imread gives BGR and Pillow RGB. Convert once, in code that both splits run."


def check_preparation(served: list[ServedSamples], notes: ProbeResults) -> bool:
    """Whether there were inputs to compare."""
    train = next((each for each in served if each.split.trains), None)
    pairs = [(train, each) for each in served if train and each.split.evaluates]
    compared = False
    for first, second in pairs:
        compared |= all(e.survey.levels or e.fetched.inputs is not None for e in (first, second))
        for proof, fix in list(_differences(first, second))[:1]:
            in_step = fix is not _ORDER_FIX and first.split.program.step_has(_PREPARES)
            sure: Severity = "error" if first.fetched.has_pictures else "warning"
            where = f"{first.split.name} and {second.split.name}"
            notes.report("split-mismatch", "note" if in_step else sure, where, proof, fix)
    return compared


def _differences(train: ServedSamples, other: ServedSamples) -> Iterator[tuple[str, str]]:
    surveys = train.survey, other.survey
    is_collated = all(len(each.collated_levels) == len(each.levels) for each in surveys)
    a, b = (_usual(each.collated_levels if is_collated else each.levels) for each in surveys)
    ours, theirs = train.fetched.inputs, other.fetched.inputs
    if ours is not None and theirs is not None and not train.fetched.has_pictures:
        if proof := _feature_difference(ours, theirs, len(theirs) == len(other.keys)):
            yield proof, "Fit the scaler on the training rows, and apply it to every split."
    elif min(len(a), len(b)) >= limits.MIN_COMPARED and len(a[0].low) == len(b[0].low):
        if proof := _scale_difference(a, b) or _normalize_difference(train, other):
            yield proof, _SCALE_FIX
        elif a[0].is_picture and (proof := _order_difference(a, b)):
            yield proof, _ORDER_FIX


def _usual(levels: list[Levels]) -> list[Levels]:
    return [each for each in levels if len(each.low) == len(levels[0].low)]


def _stacked(levels: list[Levels], name: str) -> np.ndarray:
    return np.array([getattr(each, name) for each in levels])


def _range(levels: list[Levels], share: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, what the darkest and the brightest images reach."""
    low, high = _stacked(levels, "low"), _stacked(levels, "high")
    return np.quantile(low, 1 - share, axis=0), np.quantile(high, share, axis=0)


def _on_one_step(levels: list[Levels]) -> list[Levels]:
    """The images that share a step between levels, if most do."""
    steps = _stacked(levels, "step")
    if not (known := ~np.isnan(steps).any(1)).any():
        return []
    usual = np.isclose(steps, np.median(steps[known], axis=0), rtol=2e-3).all(1)
    return [levels[n] for n in np.flatnonzero(usual)] if np.mean(usual) > 0.6 else []


def _scale_difference(a: list[Levels], b: list[Levels]) -> str | None:
    (low_a, high_a), (low_b, high_b) = _range(a), _range(b)
    proof = (
        f"Training inputs run from {low_a.min():.3g} to {high_a.max():.3g}, and evaluation inputs "
        f"from {low_b.min():.3g} to {high_b.max():.3g}."
    )
    if (exact_a := _on_one_step(a)) and (exact_b := _on_one_step(b)):
        step_a, step_b = exact_a[0].step, exact_b[0].step
        if np.abs(step_a / step_b - 1).max() > limits.SCALE_SLACK:
            ratio = max(step_a / step_b, key=lambda r: abs(np.log(r)))
            return f"{proof} One grey level counts {ratio:.3g} times as much in training."
        # 256 levels hold both, unless another mean was subtracted.
        ends = np.array([_range(exact_a), _range(exact_b)]) / step_a
        fits = np.ptp(ends, axis=1).max() < 256
        return proof if fits and np.ptp(ends, axis=(0, 1)).max() > limits.SHIFTED_LEVELS else None
    spans = sorted([np.mean(high_a - low_a), np.mean(high_b - low_b)])
    shift = abs(np.mean(high_a + low_a - high_b - low_b)) / 2
    if not a[0].is_picture and a[0].size < b[0].size / 2:
        return proof if spans[1] > limits.CROP_SPAN_RATIO * spans[0] > 0 else None
    most = limits.PICTURE_SPAN_RATIO if a[0].is_picture else limits.SPAN_RATIO
    # Noise and erasing widen the training range, and leave its typical image's mean alone.
    is_wider = spans[1] > most * spans[0] > 0 and not _only_ends_differ(a, b, spans[0])
    return proof if is_wider or shift > limits.SPAN_SHIFT * spans[1] > 0 else None


def _normalize_difference(train: ServedSamples, other: ServedSamples) -> str | None:
    """Resizing floats blurs the levels, and then a small difference shows only in the settings."""
    a, b = (list(_normalizations(each.split.dataset)) for each in (train, other))
    if not a or not b or any(np.allclose(x, y, atol=limits.NORMALIZE_SLACK) for x in a for y in b):
        return None
    first, second = ("mean {} and std {}".format(*each[0].round(3).tolist()) for each in (a, b))
    return f"Training is normalised with {first}, and evaluation with {second}."


def _normalizations(dataset: Any) -> Iterator[np.ndarray]:
    """Each Normalize's mean and deviation for three channels, as shares of white."""
    for part in walk(dataset):
        if type(part.value).__name__ == "Normalize":
            own = attributes(part.value)
            with suppress(KeyError, TypeError, ValueError, RuntimeError):
                both = np.array(
                    [np.broadcast_to(np.ravel(own[n]), 3) for n in ("mean", "std")], float
                )
                yield both / (255 if both.max() > 2 else 1)


def _only_ends_differ(a: list[Levels], b: list[Levels], span: float) -> bool:
    means = [np.median(_stacked(each, "mean")) for each in (a, b)]
    spreads = sorted(np.median(_stacked(each, "spread")) for each in (a, b))
    return bool(abs(means[0] - means[1]) < 0.15 * span and spreads[1] < 1.6 * spreads[0])


def _order_difference(a: list[Levels], b: list[Levels]) -> str | None:
    orders = [_order(each) for each in (a, b)]
    if all(orders):
        proof = f"Training images are {orders[0]}, and evaluation images {orders[1]}."
        return proof if orders[0] != orders[1] else None
    # With no files to compare with: one split's first channel is the other's third.
    low, high = _range(a + b)
    warmths = [
        ((_stacked(each, "mean") - low) / (high - low + 1e-12)) @ [1, 0, -1] for each in (a, b)
    ]
    first, second = (float(each.mean()) for each in warmths)
    errors = [each.std(ddof=1) / np.sqrt(len(each)) for each in warmths]
    is_clear = min(abs(first) - 3 * errors[0], abs(second) - 3 * errors[1]) > 0.01
    if is_clear and first * second < 0 and 0.5 < abs(first / second) < 2:
        return (
            f"The first channel less the third is {first:+.0%} of the range in training, and "
            f"{second:+.0%} in evaluation, as if red and blue were swapped in one of them."
        )
    return None


def _order(levels: list[Levels]) -> str | None:
    """By whether the images whose files are redder have more in their first channel."""
    known = [each for each in levels if not np.isnan(each.stored_warmth)]
    if len(known) < limits.MIN_COMPARED:
        return None
    low, high = _range(known)
    served = _stacked(known, "mean") / (high - low + 1e-12) @ [1, 0, -1]
    stored = _stacked(known, "stored_warmth")
    if stored.std() < 2 or not served.std():
        return None
    agreement = np.corrcoef(served, stored)[0, 1]
    is_clear = abs(agreement) > max(0.6, np.tanh(3.5 / np.sqrt(len(known) - 3)))
    return ("RGB" if agreement > 0 else "BGR") if is_clear else None


def _feature_difference(a: np.ndarray, b: np.ndarray, is_whole: bool) -> str | None:
    """For rows of features, windows and waveforms. They may drift, so the limits are wide."""
    if a.dtype.kind != "f" or a.shape[1:] != b.shape[1:] or min(len(a), len(b)) < limits.MIN_ROWS:
        return None
    a, b = _by_feature(a), _by_feature(b)
    varies = (a.std(0) > 0) & (b.std(0) > 0)
    if not varies.any():
        return None
    a, b = a[:, varies], b[:, varies]
    proof = (
        f"A typical feature has mean {np.median(a.mean(0)):.3g} and deviation "
        f"{np.median(a.std(0)):.3g} in training, but {np.median(b.mean(0)):.3g} and "
        f"{np.median(b.std(0)):.3g} in evaluation."
    )
    if is_whole and a.shape[1] > 1 and _is_standard(b, 1e-4) and _is_standard(a, 0.1):
        return "Each evaluation feature has mean 0 and deviation 1, so it had a scaler of its own."
    far = limits.FAR_DEVIATIONS if a.shape[1] >= 4 else limits.FAR_DEVIATIONS_OF_FEW
    is_far = _distance(a, b) > far or (_is_standard(b, 0.2) and _distance(b, a) > far)
    return proof if is_far or np.median(b.std(0) / a.std(0)) < limits.SHRUNK else None


def _by_feature(inputs: np.ndarray) -> np.ndarray:
    """A window's features are along its shorter axis."""
    if inputs.ndim == 3 and inputs.shape[1] < inputs.shape[2]:
        inputs = inputs.swapaxes(1, 2)
    return np.nan_to_num(
        inputs.reshape(-1, inputs.shape[-1]).astype(np.float64), posinf=0, neginf=0
    )


def _is_standard(rows: np.ndarray, slack: float) -> bool:
    is_centred = np.abs(rows.mean(0)) < slack
    return bool(np.mean(is_centred & (np.abs(rows.std(0) - 1) < max(slack, 0.03))) > 0.7)


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    """How many of `a`'s deviations `b` lies from `a`'s mean, in a typical feature."""
    return float(np.median(np.sqrt(np.mean((b - a.mean(0)) ** 2, axis=0)) / a.std(0)))
