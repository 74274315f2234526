"""The constants of kernels/ that the launch code needs."""

THREADS = 128  # in a block of every kernel
WARPS = 4  # and so segments, for a block of the operator's kernels
FRAME_WARPS = 2  # segments, for a block that decodes frames
ALIGNMENT = 16  # of the operator's elements and mantissa
NEEDS_CPU = 255  # a segment's status; the others are the CPU's, with 0 for success
