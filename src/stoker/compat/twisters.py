"""The states of Python's and NumPy's global generators, as the bytes that hold them.

Their own `getstate` and `get_state` convert each of 624 words, which takes longer than a batch of
cheap samples does. The layouts are private, so they are first tried on generators of our own.
"""

import _random
import ctypes
import random
import struct
import sys
from functools import cache
from typing import Any

import numpy as np

#: 624 words, and the position among them.
_STATE_BYTES = 625 * 4
#: A flag and its padding, then the second of a pair of normal draws.
_SPARE = struct.Struct("i4xd")
_PROBE_SPARE = 0.123456789
_global_bits = np.random.get_bit_generator  # type: ignore[attr-defined]


class Twisters:
    """A `random.Random`, and a `RandomState` with NumPy's usual bit generator."""

    def __init__(self, python: Any, numpy: Any, spare_at: int) -> None:
        #: The views are valid for as long as these live.
        self._python, self._numpy, self.bits = python, numpy, numpy._bit_generator
        self._words = _view(id(python) + object.__basicsize__, _STATE_BYTES)
        self._keys = _view(self.bits.ctypes.state_address, _STATE_BYTES)
        self._spare = _view(id(numpy) + spare_at, _SPARE.size)

    def save(self) -> tuple[Any, ...]:
        """Two parts of Python's state, then two of NumPy's."""
        spare = self._python.gauss_next
        return self._words.tobytes(), spare, self._keys.tobytes(), self._spare.tobytes()

    def restore(self, saved: tuple[Any, ...]) -> None:
        self._words[:], self._python.gauss_next, self._keys[:], self._spare[:] = saved


def _view(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def global_twisters() -> Twisters | None:
    """None if the layouts are not as expected, or NumPy has been given another bit generator."""
    found = _at_first()
    return found if found and found.bits is _global_bits() else None


@cache
def _at_first() -> Twisters | None:
    python, numpy = (getattr(draw, "__self__", None) for draw in (random.random, np.random.random))
    is_usual = type(python) is random.Random and type(numpy) is np.random.RandomState
    if not is_usual or type(_global_bits()) is not np.random.MT19937:
        return None
    spare_at = _checked_layout() if sys.implementation.name == "cpython" else None
    return None if spare_at is None else Twisters(python, numpy, spare_at)


def _checked_layout() -> int | None:
    """The self-check for this module. Gives where a RandomState keeps its spare normal draw."""
    python, numpy = random.Random(1), np.random.RandomState(2)
    keys = numpy.get_state()[1]  # type: ignore[index]
    numpy.set_state(("MT19937", keys, 7, 1, _PROBE_SPARE))
    own = ctypes.string_at(id(numpy), type(numpy).__basicsize__)
    spare_at = own.find(struct.pack("d", _PROBE_SPARE)) - 8
    has_room = _random.Random.__basicsize__ >= object.__basicsize__ + _STATE_BYTES
    if spare_at < 0 or not has_room or not hasattr(numpy, "_bit_generator"):
        return None
    words, _, stored, spare = Twisters(python, numpy, spare_at).save()
    *state, position = python.getstate()[1]
    is_pythons = words == struct.pack("625I", position, *state)
    is_numpys = stored == struct.pack("625I", *keys, 7) and _SPARE.unpack(spare)[0] == 1
    return spare_at if is_pythons and is_numpys else None
