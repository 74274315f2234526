"""What the host knows of the kernels' data. The structures are declared in kernels/."""

import enum

import numpy as np

WARPS = 4  # in a block, and so segments for a block of the operator's kernels
ALIGNMENT = 16  # of the operator's elements and mantissa

PLACE = np.dtype([(name, np.int64) for name in ("fixed_start", "fixed_size", "var_start", "var_size", "gap")])


class Status(enum.IntEnum):
    OK = 0
    MALFORMED = 1
    WRONG_CHECKSUM = 2
    NEEDS_CPU = 3
