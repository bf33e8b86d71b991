"""How much memory the caches on a node may hold.

Caches are shared memory, and the system counts that for all processes together. So one rule about
that count is one budget for every loader, rank and job, with nothing for them to agree on.
"""

import math
import re
from numbers import Real

from stoker.errors import StokerError
from stoker.machine import Memory

#: A cache asks again after it has grown by this much.
GRANT_BYTES = 32 * 2**20
RETRY_SECONDS = 2.0
PATROL_SECONDS = 0.25
#: A result that came faster than this was only copied, and is not worth keeping.
COPYING_BYTES_A_SECOND = 2e9
#: Memory that is left free whatever size the user gives: a tenth, up to this much.
MAX_RESERVE_BYTES = 4 * 2**30
#: Entries are ranked by the time that they save for each byte. Each rank has twice that of the one
#: below, and the lowest has less than twice this.
RANKS, LOWEST_SECONDS_A_BYTE = 14, 1e-9 / 64
#: An entry whose time is not known ranks as a JPEG photo, but never gives way to another.
USUAL_SECONDS_A_BYTE = 2.5e-9
#: In a full cache an entry takes the place of those this many ranks lower. One would be noise.
RANKS_TO_DISPLACE = 2


def rank(size: int, seconds: float | None) -> int:
    worth = USUAL_SECONDS_A_BYTE if seconds is None else seconds / max(size, 1)
    return min(int(math.log2(max(worth / LOWEST_SECONDS_A_BYTE, 1))), RANKS - 1)


def room(memory: Memory, by_share: bool) -> int:
    """Bytes that may be added. By default, shared memory may grow until it equals what is free."""
    spare = memory.available - 2 * _reserve(memory)
    return min(spare, (memory.available - memory.shared) // 2) if by_share else spare


def excess(memory: Memory, by_share: bool) -> int:
    """Bytes to give back now. This starts well past where growth stops, so nothing see-saws."""
    needed = max(_reserve(memory), memory.shared // 3 if by_share else 0)
    return needed * 3 // 2 - memory.available if memory.available < needed else 0


def _reserve(memory: Memory) -> int:
    return min(memory.total // 10, MAX_RESERVE_BYTES)


def parse_size(size: object) -> int:
    """Bytes, from a number or from text such as "8GB" or "512 MiB"."""
    if isinstance(size, Real) and (size == 0 or 1 <= float(size) < math.inf):
        return int(float(size))
    if match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower()):
        number, prefix, binary = match.groups()
        return parse_size(float(number) * (1024 if binary else 1000) ** " kmgt".find(prefix or " "))
    raise StokerError(f'cache={size!r} is not a size. Give False, bytes, or text such as "8GB".')
