"""Names for file systems that hold across reboots, which device numbers don't."""

import hashlib
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

#: These keep their inode numbers. `statvfs` gives the first sort an id from their UUID.
_WITH_ID = {"ext2", "ext3", "ext4", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"}
_BY_SOURCE = {"xfs", "nfs", "nfs4", "lustre", "gpfs", "ceph", "beegfs", "wekafs"}
_MOUNT = re.compile(r"^\d+ \d+ (\d+):(\d+) \S+ (\S+) .*? - (\S+) (\S+)", re.MULTILINE)
LASTING, WHILE_MOUNTED = b"F", b"M"


@lru_cache(maxsize=256)
def name_of(device: int) -> bytes:
    """Nine bytes. The first says whether an inode number there means one file for good.

    FUSE, FAT and SMB may hand out other numbers each time that they are mounted.
    """
    with suppress(OSError):
        mounts = os.fsdecode(Path("/proc/self/mountinfo").read_bytes())
        for major, minor, escaped, kind, source in _MOUNT.findall(mounts):
            # A subvolume of btrfs has a device number that the table doesn't show.
            if kind == "btrfs" or os.makedev(int(major), int(minor)) == device:
                folder = re.sub(r"\\(\d{3})", lambda match: chr(int(match[1], 8)), escaped)
                if name := _lasting_name(device, folder, kind, source):
                    return LASTING + hashlib.blake2b(repr(name).encode(), digest_size=8).digest()
    return WHILE_MOUNTED + (device % 2**64).to_bytes(8)


def _lasting_name(device: int, folder: str, kind: str, source: str) -> object:
    if kind in _BY_SOURCE:
        return kind, _uuid_of(device) or source
    with suppress(OSError):
        if kind in _WITH_ID and os.stat(folder).st_dev == device:
            return os.statvfs(folder).f_fsid
    return None


def _uuid_of(device: int) -> str | None:
    with suppress(OSError):
        for link in Path("/dev/disk/by-uuid").iterdir():
            if link.stat().st_rdev == device:
                return link.name
    return None
