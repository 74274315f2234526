"""Chooses the instruction set, once, from the processor and HANS_SIMD."""

import os
import sys

from hans.core.errors import HansError, ParameterError

if sys.byteorder != "little":
    raise HansError("hans needs a little-endian processor")

cdef const Kernels* best = hans_avx2_kernels()
if best == NULL:
    best = hans_neon_kernels()


def available():
    return ["portable"] if best == NULL else [best.name.decode(), "portable"]


def current():
    return "portable" if vector == NULL else vector.name.decode()


def select(name):
    """Switch instruction sets. No other thread may be in a kernel."""
    global vector
    if name not in available():
        raise ParameterError(f"HANS_SIMD is {name!r}, but this machine offers {' and '.join(available())}")
    vector = best
    if name == "portable":
        vector = NULL


select(os.environ.get("HANS_SIMD", "").strip().lower() or available()[0])
