"""Whether a file's times can be trusted to show every later write.

A write through a memory map sets them only if it finds its page clean, and on some file systems never.
"""

import os
import sys
import time

_COARSEST_CLOCK = 2 * 10**9  # nanoseconds; a second write this soon may leave a file's times as they were
_TRACKING = (0xEF53, 0x58465342, 0x9123683E)  # ext4, XFS and Btrfs, as statfs numbers them


def make_writes_show(descriptor: int) -> bool:
    """Cleans the file's pages where that helps. False if a write may still go unseen."""
    if time.time_ns() - os.fstat(descriptor).st_ctime_ns < _COARSEST_CLOCK or sys.platform != "linux":
        return False
    import ctypes  # slow to load, and only a base needs it

    description = (ctypes.c_ulong * 32)()  # larger than struct statfs, which begins with the type
    if ctypes.CDLL(None).fstatfs(descriptor, description) or description[0] not in _TRACKING:
        return False
    try:
        os.fdatasync(descriptor)
    except OSError:
        return False
    return True
