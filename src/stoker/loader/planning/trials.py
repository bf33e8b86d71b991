"""Times fetches with stand-ins and without: on tiny samples they can cost more than they save."""

from collections import deque
from statistics import median

#: The fetches that are timed each way.
TIMED = 3
#: The fetches before the first trial, and the most between two. Each wait is four times the last.
FIRST_WAIT, LONGEST_WAIT = 8, 1024
#: The other way is taken below the first of these ratios. Its trial ends at once above the second.
QUICKER, MUCH_SLOWER = 0.95, 1.5


class Trials:
    def __init__(self) -> None:
        self._stands_in = True
        self._usual: deque[float] = deque(maxlen=TIMED)
        self._tried: list[float] = []
        self._wait = self._left = FIRST_WAIT

    @property
    def is_due(self) -> bool:
        return self._left <= 0

    @property
    def stands_in(self) -> bool:
        """For the next fetch."""
        return self._stands_in != self.is_due

    def note(self, seconds: float) -> None:
        """How long that fetch took."""
        if not self.is_due:
            self._left -= 1
            self._usual.append(seconds)
            return
        self._tried.append(seconds)
        usual, tried = median(self._usual), self._tried
        if len(tried) >= TIMED or min(tried) > MUCH_SLOWER * usual:
            self._stands_in ^= median(tried) < QUICKER * usual
            self._wait = self._left = min(4 * self._wait, LONGEST_WAIT)
            self._tried = []
