from libc.stdint cimport uint8_t, uint32_t, uint64_t

from hans.codec.frame._header cimport Description

cdef enum:
    PROBES = 16

# Follows the description, at the start of `fixed`.
cdef packed struct Summary:
    uint64_t capacity, fixed_used, var_used
    uint8_t mantissa_probes[PROBES]
    uint8_t var_probes[PROBES]
    uint32_t directory_crc, crc

cdef class Header(Description):
    cdef Summary summary
    cdef size_t size
