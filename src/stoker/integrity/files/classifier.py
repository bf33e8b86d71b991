"""A cross-validated logistic regression, whose memory does not grow with images times classes."""

from typing import Any

import numpy as np

FOLDS, PENALTY = 5, 1e-3
#: Scores that are held at once.
MAX_SCORES = 2**22


def cross_validated(
    features: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From a model that has not seen the row: its label's probability, the highest, and whose."""
    import torch

    x, y, classes = torch.from_numpy(features).float(), torch.from_numpy(labels), labels.max() + 1
    order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
    folds, step = np.empty(len(labels), int), max(1, MAX_SCORES // int(classes))
    folds[order] = np.arange(len(labels)) % FOLDS
    own, best, guessed = torch.zeros(len(y)), torch.zeros(len(y)), torch.zeros_like(y)
    for fold in range(FOLDS):
        held = torch.from_numpy(folds == fold)
        weights = _fitted(x[~held], y[~held], int(classes), step)
        for rows in held.nonzero()[:, 0].split(step):
            chances = (x[rows] @ weights).softmax(1)
            own[rows] = chances.gather(1, y[rows, None])[:, 0]
            best[rows], guessed[rows] = chances.max(1)
    return own.numpy(), best.numpy(), guessed.numpy()


def _fitted(x: Any, y: Any, classes: int, step: int) -> Any:
    import torch

    weights = torch.zeros(x.shape[1], classes, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Any:
        optimizer.zero_grad()
        total = PENALTY * 5 / classes * weights.square().sum()
        total.backward()
        for rows, labels in zip(x.split(step), y.split(step), strict=True):
            part = torch.nn.functional.cross_entropy(rows @ weights, labels, reduction="sum") / len(
                y
            )
            part.backward()
            total = total.detach() + part.detach()
        return total

    with torch.enable_grad():
        optimizer.step(loss)
    return weights.detach()
