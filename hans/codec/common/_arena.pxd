from libc.stdint cimport uint8_t


cdef extern from "<setjmp.h>" nogil:
    """
    #if defined(__has_feature)
    #if __has_feature(address_sanitizer)
    #define __SANITIZE_ADDRESS__ 1
    #endif
    #endif
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #else
    #define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
    #define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
    #endif
    """
    ctypedef struct jmp_buf:
        pass
    int _setjmp(jmp_buf)
    void _longjmp(jmp_buf, int)
    void poison "ASAN_POISON_MEMORY_REGION"(void*, size_t)
    void unpoison "ASAN_UNPOISON_MEMORY_REGION"(void*, size_t)

cdef enum:
    # One thread's scratch. The hungriest segment, strided and scaled float8 with a base, takes 17 times
    # its size. Only what is touched becomes resident.
    SCRATCH_SIZE = 24 * 256 * 1024
    SLACK = 64  # after each reservation, for vectors that run past its end

cdef struct Limits:
    uint8_t* end
    uint8_t* reached
    jmp_buf escape

# A copy of an arena is a mark: going back to it frees all that was reserved since.
cdef struct Arena:
    uint8_t* next
    Limits* limits

ctypedef int (*Work)(void* context, Py_ssize_t index, Arena* arena) noexcept nogil

# Returns the work's status, or OUT_OF_SCRATCH, for which it is abandoned: it must hold nothing that needs releasing.
cdef int run_in_arena(Work work, void* context, Py_ssize_t index, uint8_t* start, size_t size) noexcept nogil


cdef inline void run_out(Arena* arena) noexcept nogil:
    _longjmp(arena.limits.escape, 1)


cdef inline uint8_t* reserve(Arena* arena, size_t size) noexcept nogil:
    """Aligned to 64 bytes. The gap that follows also staggers planes across cache sets."""
    cdef uint8_t* start = arena.next + (0 - <size_t>arena.next) % 64
    cdef size_t gap = 256 if size >= 2048 else 32, room = max(arena.limits.end - start, 0)
    if size > room or room - size < SLACK + gap:
        run_out(arena)
    arena.next = start + size + SLACK + gap
    arena.limits.reached = max(arena.limits.reached, arena.next)
    unpoison(start, size + SLACK)
    poison(arena.next - gap, gap)
    return start
