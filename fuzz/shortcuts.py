"""Under AddressSanitizer, a file's buffers and its writer thread cost ten times as much as parsing it."""

import ctypes
import functools
import itertools

from hans.files.container import batches
from hans.files.io.sources import new_buffer

PR_SET_THP_DISABLE = 41


@functools.cache
def _buffers(size):
    return itertools.cycle([new_buffer(size) for _ in range(3)])


def take():
    ctypes.CDLL(None).prctl(
        PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0))
    )  # huge pages are slow to clear
    batches.start_writer = lambda write, parts: write(parts)
    batches.new_buffer = lambda size: next(_buffers(size))
