"""CRC-32C. It is ours, not a library's, because it must run between kernels without the GIL."""

from libc.stdint cimport uint64_t

from hans.codec.common._buffers cimport load_word
from hans.codec.common._kernels cimport vector
from hans.core.view cimport TensorView, view_of


cdef uint32_t tables[8][256]  # [k][byte]: the CRC of that byte followed by k zeros


cdef void build_tables() noexcept:
    cdef uint32_t crc
    cdef int byte, zeros
    for byte in range(256):
        crc = byte
        for zeros in range(8):
            for _ in range(8):
                crc = crc >> 1 ^ (0x82F63B78U if crc & 1 else 0)
            tables[zeros][byte] = crc


build_tables()


cdef uint32_t crc32c(uint32_t crc, const uint8_t* data, size_t size) noexcept nogil:
    cdef uint64_t word
    cdef int k
    crc = ~crc
    cdef size_t i = vector.crc32c(&crc, data, size) if vector else 0
    while i + 8 <= size:
        word, crc = load_word(data + i, 8) ^ crc, 0
        for k in range(8):
            crc ^= tables[7 - k][word >> 8 * k & 255]
        i += 8
    for i in range(i, size):
        crc = crc >> 8 ^ tables[0][(crc ^ data[i]) & 255]
    return ~crc


def checksum(data, uint32_t crc=0):
    """The CRC-32C of a contiguous buffer, continuing `crc`."""
    cdef TensorView view = view_of(data, "data")
    assert view.contiguous
    with nogil:
        crc = crc32c(crc, view.layout.data, view.nbytes)
    return crc
