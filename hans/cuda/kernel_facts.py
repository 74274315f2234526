"""The constants of kernels/ that the launch code needs."""

import enum

THREADS = 128  # in a block of every kernel
WARPS = 4  # and so segments, for a block of the operator's kernels
FRAME_WARPS = 2  # segments, for a block that decodes frames
ALIGNMENT = 16  # of the operator's elements and mantissa


class Status(enum.IntEnum):
    OK = 0
    MALFORMED = 1
    WRONG_CHECKSUM = 2
    NEEDS_CPU = 3
