"""Random draws that equal torch's own, made on a copy of a generator's state.

Drawing through torch costs 3 to 5 µs a number, which is more than a small image takes in all.
"""

from typing import Any

from stoker.compat.generator import COUNTER_AT, LEFT_AT, NEXT_AT, WORDS_AT
from stoker.transforms.kernels.native import (
    UNIFORM_ROUNDS_ONCE,
    float32,
    helper,
    int32s_at,
    int64s_at,
)

#: The Mersenne Twister's length and its middle offset.
_N, _M = 624, 397


@helper
def random_word(state: int) -> int:
    left, place = int32s_at(state + LEFT_AT), int64s_at(state + NEXT_AT)
    words = int64s_at(state + WORDS_AT)
    int64s_at(state + COUNTER_AT)[0] += 1
    left[0] -= 1
    if left[0] == 0:
        left[0], place[0] = _N, 0
        for i in range(_N):
            mixed = words[i] & 0x80000000 | words[(i + 1) % _N] & 0x7FFFFFFF
            words[i] = words[(i + _M) % _N] ^ mixed >> 1 ^ (mixed & 1) * 0x9908B0DF
    word = words[place[0]]
    place[0] += 1
    word ^= word >> 11
    word ^= word << 7 & 0x9D2C5680
    word ^= word << 15 & 0xEFC60000
    return word ^ word >> 18


@helper
def rand(state: int) -> Any:
    """`torch.rand(1)`, as a double."""
    return (random_word(state) & 0xFFFFFF) / 0x1000000


@helper
def uniform(state: int, low: float, high: float) -> Any:
    """`torch.empty(1).uniform_(low, high)`, as a double."""
    start, end = float32(low), float32(high)
    product = rand(state) * (end - start)
    value = float32((product if UNIFORM_ROUNDS_ONCE else float32(product)) + start)
    return 1.0 * (start if value == end else value)


@helper
def randint(state: int, count: int) -> int:
    """`torch.randint(count, ())`, for a count under 2**28."""
    return random_word(state) % count


@helper
def permutation(state: int, count: int) -> int:
    """`torch.randperm(count)`, for a count up to 4, in hexadecimal digits from the lowest."""
    order = 0x3210
    for place in range(count - 1):
        other = place + randint(state, count - place)
        differ = (order >> 4 * place ^ order >> 4 * other) & 15
        order ^= differ << 4 * place | differ << 4 * other
    return order
