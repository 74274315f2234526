"""Loops over many small pieces of memory."""

from libc.stdint cimport uint8_t, uint32_t

from hans.codec cimport crc32c
from hans.core.layout cimport read_bytes, write_bytes
from hans.core.view cimport TensorView, writable_view_of

cdef enum:
    SAMPLE = 64  # bytes
    SAMPLES = 5
    SHORT = 4 << 10  # bytes; shorter blocks are read whole, along with their neighbours
    READ_AHEAD = 64 << 10


def join_into(list views, Py_ssize_t number, Py_ssize_t offset, buffer):
    """Copy from `offset` in view `number` on, through the later views. Returns how many bytes there were."""
    cdef TensorView view, target = writable_view_of(buffer, "buffer")
    cdef Py_ssize_t size, done = 0
    while done < target.nbytes and number < len(views):
        view = views[number]
        size = min(view.nbytes - offset, target.nbytes - done)
        if size < SHORT:  # releasing the GIL would cost more than the copy
            write_bytes(&target.layout, done, size, read_bytes(&view.layout, offset, size, target.layout.data + done))
        else:
            view.read_into(offset, buffer[done:])
        done, number, offset = done + size, number + 1, 0
    return done


def sample_checksums(source, list blocks):
    """For each block, in the file's order, a checksum of samples that are spread evenly over it."""
    cdef list checksums = []
    cdef bytes ahead = b"", sample
    cdef Py_ssize_t i, at, offset, size, ahead_start = 0
    cdef uint32_t crc
    for block in blocks:
        offset, size, crc = block.offset, block.nbytes, 0
        if size < SHORT and offset + size > ahead_start + len(ahead):
            ahead, ahead_start = source.read(offset, READ_AHEAD), offset
        for i in range(SAMPLES):
            at = offset + (size - SAMPLE) * i // (SAMPLES - 1)
            if ahead_start <= at <= ahead_start + len(ahead) - SAMPLE:
                crc = crc32c(crc, <const uint8_t*>ahead + (at - ahead_start), SAMPLE)
            else:
                sample = source.read(at, SAMPLE)
                crc = crc32c(crc, sample, len(sample))
        checksums.append(crc)
    return checksums
