"""Turns the host's waits into the time that the GPU was idle.

An event is put on the GPU's stream when the loop asks for a batch, and another when it gets it.
The first completes once the last step's kernels are done, and the second no earlier than the host
recorded it. So the time between them is what the GPU spent with nothing to do, and is zero if it
had enough work queued to cover the host's wait.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Seconds = NDArray[np.float64]


def device_times(
    waits: Seconds, steps: Seconds, idle: Mapping[int, float]
) -> tuple[Seconds, Seconds]:
    """Each batch's idle time, and its step plus the rest of its wait, so that the sum stays.

    `idle` gives the time between the events of some batches. The others are taken to hide the
    same share of their wait, except those before the first: the GPU was not in use then.
    """
    measured = np.array([batch for batch in idle if 0 <= batch < len(waits)], np.int64)
    if not len(measured):
        return waits, steps
    # FetchStats that the loader itself queues, such as a copy, can outlast the host's wait.
    seen = np.clip([idle[batch] for batch in measured.tolist()], 0.0, waits[measured])
    counted = waits.copy()
    counted[measured.min() :] *= seen.sum() / (waits[measured].sum() or 1.0)
    counted[measured] = seen
    return counted, steps + waits - counted
