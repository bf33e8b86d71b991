"""For the fork server alone to import, ahead of modules that import `numpy.random`.

The server's children would otherwise all start with one state of NumPy's global generator. Without
stoker each imports it itself, and so gets a state of its own.
"""

import os
import sys

_server = os.getpid()


def _reseed() -> None:
    if os.getppid() == _server and (random := sys.modules.get("numpy.random")):
        random.seed()


if "numpy.random" not in sys.modules:
    os.register_at_fork(after_in_child=_reseed)
