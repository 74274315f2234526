from libc.stdint cimport uint8_t

from hans.codec.common._buffers cimport Reader
from hans.core.pool cimport Outcome

cdef enum:
    PREAMBLE_SIZE = 6  # magic, version and flags

cdef size_t description_bound(bytes dtype_text, tuple shape) noexcept
cdef uint8_t* put_description(
    uint8_t* to, bytes magic, int flags, object dtype, bytes dtype_text, tuple shape
) except NULL
cdef void add_flags(uint8_t* description, size_t size, int flags) noexcept

cdef class Description:
    cdef readonly int flags
    cdef readonly object dtype
    cdef readonly tuple shape
    cdef readonly Py_ssize_t nbytes
    cdef int read(self, Reader* reader, bytes magic, object what, int known_flags) except -1

cdef bytes text_of(object dtype)
cdef int raise_for(Outcome outcome, Py_ssize_t count, object what) except -1
