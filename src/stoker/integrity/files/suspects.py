"""Labels that don't fit their images: all shifted against them, or a few wrong."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from stoker.errors import StokerError, require
from stoker.findings import Finding
from stoker.integrity.files import decoding
from stoker.integrity.files.classifier import FOLDS, cross_validated
from stoker.integrity.files.items import ImageItem
from stoker.progress import progress
from stoker.units import count

DEFAULT_MODEL = "facebook/dinov2-small"
NEIGHBOURS, MOST_COMPARED, SHIFTS = 8, 3000, (-2, -1, 1, 2)
#: How many standard errors above chance the neighbours must agree for a shift to be real.
CONFIDENCE = 6.0
#: Below this cross-validated accuracy, a classifier's disagreements say little about the labels.
TRUSTED_ACCURACY = 0.75
#: A label is suspect if it gets less of the probability than this, and another class gets most.
DOUBT = 0.25
SIDE, BATCH = 224, 16


def shifted_labels(
    items: Sequence[ImageItem], numbers: Sequence[int], sketches: np.ndarray, colours: np.ndarray
) -> list[Finding]:
    """Whether look-alikes agree far better on the labels of nearby rows than on their own.

    `numbers` are the places of the items in `sketches` and `colours`.
    """
    labels = np.unique([str(item.label) for item in items], return_inverse=True)[1]
    if len(items) < 50 or not 1 < labels.max() + 1 <= len(items) / 4:
        return []
    rows = np.arange(len(items))[:: 1 + len(items) // MOST_COMPARED]
    places = np.asarray(numbers)[rows]
    shapes = (
        sketches[places].reshape(len(rows), 8, 4, 8, 4).mean(axis=(2, 4)).reshape(len(rows), -1)
    )
    features = np.hstack([_unit(colours[places].astype(np.float32)), 0.5 * _unit(shapes)])
    likeness = features @ features.T
    np.fill_diagonal(likeness, -np.inf)
    near = np.argpartition(-likeness, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]

    def agreement(shift: int) -> float:
        moved = np.roll(labels, -shift)[rows]
        return float((moved[near] == moved[:, None]).mean())

    chance = float(np.sum((np.bincount(labels[rows]) / len(rows)) ** 2))
    error = np.sqrt(2 * chance * (1 - chance) / near.size)
    shift = max(SHIFTS, key=agreement)
    if agreement(shift) - chance < max(CONFIDENCE * error, 2.5 * (agreement(0) - chance)):
        return []
    row = f"{abs(shift)} {'later' if shift > 0 else 'earlier'}"
    proof = (
        f"Images that look alike share a label {agreement(0):.0%} of the time, and {chance:.0%} is "
        f"chance. With each image given the label of the row {row}, it is {agreement(shift):.0%}."
    )
    fix = "Join images and labels by name. A header or a dropped row has shifted one list."
    return [Finding("label-suspect", "error", items[0].split, proof, fix, details={"shift": shift})]


def _unit(features: np.ndarray) -> np.ndarray:
    centred = features - features.mean(axis=0)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9)


def by_embeddings(
    arrays: Any, items: Sequence[ImageItem], model: str, skipped: list[str]
) -> list[Finding]:
    names, labels = np.unique([str(item.label) for item in items], return_inverse=True)
    if len(names) < 2 or len(items) < FOLDS * len(names):
        skipped.append(f"Wrong labels, as that takes two classes and {FOLDS} images a class.")
        return []
    own, best, guessed = cross_validated(_unit(_embedded(arrays, items, model)), labels)
    accuracy, usual = float((guessed == labels).mean()), np.bincount(labels).max() / len(labels)
    where = " and ".join(dict.fromkeys(item.split for item in items))
    if (
        accuracy < usual + 2 * np.sqrt(usual * (1 - usual) / len(items))
        and usual < TRUSTED_ACCURACY
    ):
        proof = f"A classifier gets {accuracy:.0%} right, and always guessing gets {usual:.0%}."
        fix = "Check how images are matched to labels, unless the task is just very hard."
        return [Finding("label-suspect", "warning", where, proof, fix)]
    if accuracy < TRUSTED_ACCURACY:
        skipped.append(f"Single wrong labels, as a classifier gets only {accuracy:.0%} right.")
        return []
    suspects = [n for n in np.argsort(own).tolist() if own[n] < DOUBT and best[n] > 0.5]
    if not suspects:
        return []
    return [
        Finding(
            "label-suspect",
            "warning",
            where,
            f"A classifier that gets {accuracy:.0%} right disputes "
            f"{count(len(suspects), 'label')}. "
            "The least likely come first.",
            "Look at them in the --html report, and correct those that are wrong.",
            samples=[[items[n].name] for n in suspects],
            details={
                "labels": [[f"{items[n].label}, or {names[guessed[n]]}?"] for n in suspects],
                "splits": [[items[n].split] for n in suspects],
                "suggested": [str(names[guessed[n]]) for n in suspects],
                "probability": [float(own[n]) for n in suspects],
            },
        )
    ]


def _embedded(arrays: Any, items: Sequence[ImageItem], name: str) -> np.ndarray:
    import torch

    transformers = require("transformers", "embeddings")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        model = transformers.AutoModel.from_pretrained(name, use_safetensors=True).eval().to(device)
        prepare = transformers.AutoImageProcessor.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise StokerError(
            f"the model {name} can't be loaded: {str(error).splitlines()[0]}"
        ) from None
    parts = []
    with (
        progress("Embedding", len(items)) as advance,
        ThreadPoolExecutor() as threads,
        torch.no_grad(),
    ):
        for start in range(0, len(items), BATCH):
            some = items[start : start + BATCH]
            images = list(
                threads.map(lambda i: decoding.load_image(arrays, i, SIDE).convert("RGB"), some)
            )
            output = model(**prepare(images, return_tensors="pt").to(device))
            parts.append(output.pooler_output.flatten(1).float().cpu().numpy())
            advance(len(some))
    return np.concatenate(parts)
