"""Chooses the instruction set, once, from the processor and HANS_SIMD."""

import os
import sys

from hans.codec.common cimport _kernels
from hans.codec.common._kernels cimport Kernels

from hans.core.errors import HansError, ParameterError

if sys.byteorder != "little":
    raise HansError("hans needs a little-endian processor")

# Each replaces some or all of the table's loops, and returns false if the build or the processor lacks the set.
cdef extern from "kernels.h":
    bint hans_install_neon(Kernels*)
    bint hans_install_avx2(Kernels*)
    bint hans_install_avx512(Kernels*)

ctypedef bint (*Install)(Kernels*) noexcept

cdef Kernels tables[4]
cdef dict addresses = {"portable": 0}


cdef void rank(str name, Install install):
    """Put an instruction set above those before it, from whose best table it starts."""
    cdef Kernels* table = &tables[len(addresses)]
    table[0] = table[-1]
    if install(table):
        addresses[name] = <size_t>table


rank("neon", hans_install_neon)
rank("avx2", hans_install_avx2)
rank("avx512", hans_install_avx512)


def available():
    """The best first."""
    return list(reversed(addresses))


def current():
    return chosen


def select(name):
    """Switch instruction sets. No other thread may be in a kernel."""
    global chosen
    if name not in addresses:
        raise ParameterError(f"HANS_SIMD is {name!r}, but this machine offers {', '.join(available())}")
    chosen, _kernels.vector = name, <Kernels*><size_t>addresses[name]


select(os.environ.get("HANS_SIMD", "").strip().lower() or available()[0])
