import random

import numpy as np
import pytest

from stoker.inspection.generators import reachable_generators
from stoker.integrity.pipeline.generators import user_generators

MODULE_RNG = random.Random(0)


class Noisy:
    class_rng = random.Random(1)

    def __init__(self):
        self.rng = np.random.default_rng(0)


def test_the_names_in_saved_states_stay_the_same():
    names = {"dataset[0].rng", "Noisy.class_rng", f"{__name__}.MODULE_RNG"}
    assert set(reachable_generators((Noisy(),))) == names


def test_the_check_enters_a_global_of_a_library_that_holds_generators(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations = pytest.importorskip("albumentations")
    monkeypatch.setitem(globals(), "AUGMENT", albumentations.HorizontalFlip())
    names = user_generators(Noisy(), None)
    assert "dataset.rng" in names
    assert any(name.startswith(f"{__name__}.AUGMENT.") for name in names)
