"""zstd, for data that repeats. The library has no C interface, but releases the GIL while it works."""

import threading

import zstandard

from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.string cimport memcpy

from hans.codec._buffers cimport MAX_SEGMENT, emit, put_varint, reserve, take, take_varint
from hans.codec._segment cimport OUT_OF_MEMORY


class Contexts(threading.local):
    def __init__(self):
        self.compressors = (zstandard.ZstdCompressor(level=1), zstandard.ZstdCompressor(level=3))
        self.decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_SEGMENT)


contexts = Contexts()


cdef bint write_zstd(Writer* writer, const uint8_t* data, size_t size, size_t limit) noexcept nogil:
    cdef uint8_t* start = reserve(&writer.arena, limit)
    cdef uint8_t* to
    cdef size_t length
    with gil:
        try:
            source = PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ)
            frame = contexts.compressors[writer.thorough].compress(source)
        except Exception:
            writer.failed = True
            return False
        length = len(frame)
        if length + 3 >= limit:
            return False
        to = put_varint(start, length)
        memcpy(to, <const char*>frame, length)
    emit(writer, start, to + length - start)
    return True


cdef bint read_zstd(Reader* reader, uint8_t* data, size_t size) noexcept nogil:
    cdef size_t length = take_varint(reader)
    cdef const uint8_t* frame = take(reader, length)
    if frame == NULL:
        return False
    with gil:
        try:
            source = PyMemoryView_FromMemory(<char*>frame, length, PyBUF_READ)
            if zstandard.frame_content_size(source) != size:
                return False
            target = PyMemoryView_FromMemory(<char*>data, size, PyBUF_WRITE)
            return contexts.decompressor.stream_reader(source, read_size=length).readinto(target) == size
        except Exception as error:
            if isinstance(error, MemoryError) or "Allocation error" in str(error):
                reader.cause = OUT_OF_MEMORY
            return False
