"""The one store of a job on a node, and how its ranks find it.

Each process that has the store listens on an abstract socket, which has no file and goes with the
process. A newcomer connects to one, learns from the kernel who listens, and opens that process's
descriptor under /proc, which no other user may do. Nothing is ever sent. So any rank may die at any
moment, and the memory goes with the last.
"""

import atexit
import hashlib
import multiprocessing
import os
import socket
import struct
import sys
import threading
import time
from contextlib import suppress

from stoker import __version__, machine
from stoker.cache import budget
from stoker.cache.store import LABEL, Store
from stoker.processes.shared_memory import SharedMemory

#: How many of a job's processes listen.
MAX_LISTENERS = 32
#: What the ranks of a job have in common: under srun, under torchrun and its like, under mpirun.
JOB_VARIABLES = (("SLURM_JOB_ID", "SLURM_STEP_ID"), ("MASTER_PORT",), ("PMIX_NAMESPACE",))


class _Membership:
    store: Store | None = None
    salt = b""

    def __init__(self) -> None:
        """Also in a forked child, which keeps the store."""
        self.lock = threading.RLock()
        self.name: str | None = None
        self.listener: socket.socket | None = None
        self.patrol: threading.Thread | None = None


_own = _Membership()


def store() -> Store | None:
    """None if the system gives no memory for one."""
    with _own.lock:
        # Lightning's first rank learns that it is one only when the others are started.
        if (name := _job_name()) != _own.name:
            _own.name = name
            _join(name)
        if _own.store and not _own.patrol:
            _own.patrol = threading.Thread(None, _patrol, "stoker-cache", daemon=True)
            with suppress(RuntimeError):  # The system allows no more threads.
                _own.patrol.start()
        return _own.store


def leave() -> None:
    """Start again with an empty store that no rank shares, as a measurement from cold must.

    The old one is freed once no loader and no other rank has it.
    """
    with _own.lock:
        _stop_listening()
        _own.store, _own.name, _own.salt = None, None, os.urandom(8)


def _job_name() -> str:
    """Two jobs of one user may come to the same name. They then share entries, which is sound."""
    parent = multiprocessing.parent_process()
    job = [str(parent.pid if parent else os.getpid())]
    for names in JOB_VARIABLES:
        if all(name in os.environ for name in names):
            job = [f"{name}={os.environ[name]}" for name in names]
            break
    # The same Python has the same libraries, whose versions the keys leave out.
    text = repr((os.getuid(), sys.prefix, __file__, __version__, job, _own.salt))
    return f"\0{LABEL}-{hashlib.blake2b(text.encode(), digest_size=12).hexdigest()}"


def _join(name: str) -> None:
    _stop_listening()
    addresses = [f"{name}-{number}" for number in range(MAX_LISTENERS)]
    found = _from_any(addresses)
    if found is None:
        _own.store = _own.store or Store.create()
        if _own.store is None or _listen(addresses[0]):
            return
        time.sleep(0.01)  # Another rank was quicker, and is about to listen.
        found = _from_any(addresses)
    _own.store = found or _own.store
    any(map(_listen, addresses))


def _listen(address: str) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        _own.listener = listener.dup()
    return _own.listener is not None


@atexit.register
def _stop_listening() -> None:
    if _own.listener:
        _own.listener.close()
    _own.listener = None


def _from_any(addresses: list[str]) -> Store | None:
    return next(filter(None, map(_from, addresses)), None)


def _from(address: str) -> Store | None:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as caller:
        caller.setblocking(False)
        caller.connect(address)
        pid, user, _ = struct.unpack(
            "3i", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        if user == os.geteuid():
            return _store_of(pid)
    return None


def _store_of(pid: int) -> Store | None:
    for name in sorted(os.listdir(f"/proc/{pid}/fd"), key=int, reverse=True):
        with suppress(OSError):
            if LABEL in os.readlink(path := f"/proc/{pid}/fd/{name}"):
                own = _own.store
                if own and os.path.samestat(os.stat(path), os.fstat(own.shared.file)):
                    return own
                return Store(SharedMemory(os.open(path, os.O_RDWR)))
    return None


def _patrol() -> None:
    """Gives memory back under pressure. All ranks look, and only the first acts."""
    while True:
        time.sleep(budget.PATROL_SECONDS)
        _relieve(_own.store)


def _relieve(store: Store | None) -> None:
    if (
        store
        and store.counters["used"]
        and (n := budget.excess(machine.memory(), by_share=not store.counters["sized"]))
    ):
        with store.locked():
            if time.monotonic_ns() - store.counters["released_at"] > budget.PATROL_SECONDS * 1e9:
                store.release(n, unused_only=False)
                store.counters["released_at"] = time.monotonic_ns()


def _after_fork() -> None:
    _stop_listening()
    _Membership.__init__(_own)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
