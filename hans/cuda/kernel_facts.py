"""The constants of kernels/ that the launch code needs."""

import numpy as np

THREADS = 128  # in a block, unless it is a team
WARPS = 4  # and so segments, for a block of the operator's kernels
FRAME_WARPS = 2  # segments, for a block that decodes frames
TEAM = 256  # threads
ALIGNMENT = 16  # of what kernels take in whole pieces
PADDING = 32  # bytes that teams may read after coded segments, which start at an aligned address
NEEDS_CPU = 255  # a segment's status; the others are the CPU's, with 0 for success

# `coded` and `data` count from addresses that a launch gives.
JOB = np.dtype([(name, np.int64) for name in ("coded", "data", "length", "size", "crc")])
