"""The layout of `torch.Generator.get_state()`, which saved checkpoints keep from changing."""

import ctypes

import numpy as np
import torch

#: Offsets of: draws left until the next twist (int32), the next word's number (uint64), and the
#: 624 words (uint64 each).
LEFT_AT, NEXT_AT, WORDS_AT = 8, 16, 24
#: The initial seed (uint64), which no draw reads. In a copy, kernels count their words there.
COUNTER_AT = 0


def word_counter(state: torch.Tensor) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(state.data_ptr() + COUNTER_AT)


def same_place(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two states give the same draws."""
    return torch.equal(first[LEFT_AT:], second[LEFT_AT:])


def uniform_rounds_once() -> bool:
    """Whether `uniform_` scales and shifts with a fused multiply-add, as most builds do."""
    low, high = np.float32(0.3), np.float32(1.7)
    draws = [torch.empty(64, dtype=torch.float32, device="cpu") for _ in range(2)]
    draws[0].uniform_(generator=torch.Generator().manual_seed(0))
    draws[1].uniform_(float(low), float(high), generator=torch.Generator().manual_seed(0))
    return not np.array_equal(draws[0].numpy() * (high - low) + low, draws[1].numpy())
