"""The global generators' states as bytes, against their own `getstate`."""

import random

import numpy as np

from stoker.compat import twisters


def draws():
    return random.gauss(0, 1), np.random.randn(), random.random(), np.random.rand(700).tolist()


def test_a_state_comes_back_with_its_spare_normal_draw():
    both = twisters.global_twisters()
    for _ in range(2):  # With a spare draw, and without.
        saved, wanted = both.save(), draws()
        random.seed(1)
        np.random.seed(1)
        both.restore(saved)
        assert draws() == wanted


def test_another_bit_generator_is_left_to_numpy():
    usual = np.random.get_bit_generator()
    assert twisters.global_twisters()
    np.random.set_bit_generator(np.random.PCG64(0))
    try:
        assert twisters.global_twisters() is None
    finally:
        np.random.set_bit_generator(usual)


def test_another_layout_fails_the_self_check(monkeypatch):
    monkeypatch.setattr(twisters, "_STATE_BYTES", 624 * 4)
    assert twisters._checked_layout() is None
