"""zstd, for data that repeats.

The zstandard package offers no C interface, but its builds export libzstd's own or link to it, and kernels call that
without the GIL. For a build that does neither, they go through the package's Python classes, to the same bytes.
"""

import os
from importlib.util import find_spec

import zstandard

from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport SIZE_MAX, uint64_t
from libc.string cimport memcpy
from posix.dlfcn cimport RTLD_LAZY, dlopen, dlsym

from hans.codec.common._arena cimport reserve
from hans.codec.common._buffers cimport emit, put_varint, take, take_varint
from hans.codec.common._status cimport OUT_OF_MEMORY


cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned pthread_key_t
    int pthread_key_create(pthread_key_t*, void*)
    void* pthread_getspecific(pthread_key_t)
    int pthread_setspecific(pthread_key_t, void*)

cdef struct Contexts:  # one for each thread, freed when it ends
    void* (*create)() noexcept nogil
    pthread_key_t key

cdef Contexts compressors, decompressors
# Both return a size, or an error as a small negative number.
cdef size_t (*compress)(void*, uint8_t*, size_t, const uint8_t*, size_t, int) noexcept nogil
cdef size_t (*decompress)(void*, uint8_t*, size_t, const uint8_t*, size_t) noexcept nogil
cdef uint64_t (*content_size)(const uint8_t*, size_t) noexcept nogil


def bind(modules=("zstandard.backend_c", "zstandard._cffi")):
    """Look for libzstd's functions in these extension modules, and say whether they were found."""
    global compress, decompress, content_size
    cdef void* library
    compress = NULL
    for spec in filter(None, map(find_spec, modules)):
        library = dlopen(os.fsencode(spec.origin), RTLD_LAZY)
        if library and dlsym(library, "ZSTD_compressCCtx"):
            (<void**>&compress)[0] = dlsym(library, "ZSTD_compressCCtx")
            (<void**>&decompress)[0] = dlsym(library, "ZSTD_decompressDCtx")
            (<void**>&content_size)[0] = dlsym(library, "ZSTD_getFrameContentSize")
            (<void**>&compressors.create)[0] = dlsym(library, "ZSTD_createCCtx")
            (<void**>&decompressors.create)[0] = dlsym(library, "ZSTD_createDCtx")
            if not (
                pthread_key_create(&compressors.key, dlsym(library, "ZSTD_freeCCtx"))
                or pthread_key_create(&decompressors.key, dlsym(library, "ZSTD_freeDCtx"))
            ):
                return True
    compress = NULL
    return False


bind()


cdef void* context_of(const Contexts* contexts) noexcept nogil:
    if not pthread_getspecific(contexts.key):
        pthread_setspecific(contexts.key, contexts.create())
    return pthread_getspecific(contexts.key)


cdef size_t compress_in_python(uint8_t* to, const uint8_t* data, size_t size, int level) noexcept with gil:
    try:
        frame = zstandard.compress(PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ), level)
    except (MemoryError, zstandard.ZstdError):
        return SIZE_MAX
    memcpy(to, <const char*>frame, len(frame))
    return len(frame)


cdef bint decompress_in_python(uint8_t* data, size_t size, const uint8_t* frame, size_t length) noexcept with gil:
    source = PyMemoryView_FromMemory(<char*>frame, length, PyBUF_READ)
    try:
        if zstandard.frame_content_size(source) != size:
            return False
        PyMemoryView_FromMemory(<char*>data, size, PyBUF_WRITE)[:] = zstandard.decompress(source)
    except zstandard.ZstdError:
        return False
    return True


cdef bint write_zstd(Writer* writer, const uint8_t* data, size_t size, size_t limit) noexcept nogil:
    cdef size_t length = SIZE_MAX, room = size + size // 256 + 64  # ZSTD_compressBound
    cdef uint8_t* header = reserve(&writer.arena, 3 + room)
    if compress == NULL:
        length = compress_in_python(header + 3, data, size, writer.tuning.zstd_level)
    elif context_of(&compressors):
        length = compress(context_of(&compressors), header + 3, room, data, size, writer.tuning.zstd_level)
    writer.failed |= length > room
    if length > room or length + 3 >= limit:
        return False
    emit(writer, header, put_varint(header, length) - header)
    emit(writer, header + 3, length)
    return True


cdef bint read_zstd(Reader* reader, uint8_t* data, size_t size) noexcept nogil:
    cdef size_t length = take_varint(reader)
    cdef const uint8_t* frame = take(reader, length)
    if frame == NULL:
        return False
    if compress == NULL:
        return decompress_in_python(data, size, frame, length)
    if not context_of(&decompressors):
        reader.cause = OUT_OF_MEMORY
        return False
    return content_size(frame, length) == size == decompress(context_of(&decompressors), data, size, frame, length)
