"""HansDecode's kernel. Only the target is known to be sound: the buffers are checked here."""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memmove

from hans.codec._buffers cimport MAX_SEGMENT, Arena, Reader, load_word, reserve, take_word
from hans.codec._checksum cimport crc32c
from hans.codec._header cimport raise_for
from hans.codec._planes cimport join_source, sum_up_to
from hans.codec._segment cimport MALFORMED, OK, SEGMENT_OVERHEAD, WRONG_CHECKSUM
from hans.codec._simd cimport Joining
from hans.codec._slots cimport PROBES, Dealer, Header, Place, deal, new_dealer, take_probes
from hans.codec._stream cimport Source, ended_cleanly, open_stream
from hans.core.memory cimport Scratch
from hans.core.pool cimport Outcome, run_parallel
from hans.core.view cimport Layout, TensorView, place_for, read_bytes, write_bytes

from hans.core.errors import CorruptDataError, ForeignBufferError

cdef enum:
    WORKSPACE = 4 * MAX_SEGMENT  # for each thread

WORKSPACE_PER_THREAD = WORKSPACE

cdef struct Job:
    const Layout* mantissa
    const Layout* fixed
    const Layout* var
    const Layout* target
    const Place* places
    size_t n, width, segment_values
    uint8_t* workspace


cdef Reader open_place(const Job* job, const Place* place, uint8_t* scratch) noexcept nogil:
    cdef size_t size = place.fixed_size + place.var_size
    cdef const Layout* layout = job.var if place.var_size else job.fixed
    cdef const uint8_t* start
    if layout.rank == 0 and not (place.fixed_size and place.var_size):
        start = layout.data + (place.var_start if place.var_size else place.fixed_start)
        return Reader(start, start + size, layout.data + layout.nbytes, True, False)
    if place.fixed_size:
        memmove(scratch, read_bytes(job.fixed, place.fixed_start, place.fixed_size, scratch), place.fixed_size)
    cdef uint8_t* rest = scratch + place.fixed_size
    if place.var_size:
        memmove(rest, read_bytes(job.var, place.var_start, place.var_size, rest), place.var_size)
    return Reader(scratch, scratch + size, scratch + size, True, False)


cdef int decode_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Arena arena = Arena(job.workspace + <size_t>seat * WORKSPACE)
    cdef size_t start = index * job.segment_values, n = min(job.segment_values, job.n - start)
    cdef size_t width = job.width, rest_size = n * (width - 1)
    cdef Reader reader = open_place(job, &job.places[index], reserve(&arena, job.segment_values + 8))
    cdef uint32_t expected = take_word(&reader, 4)
    cdef uint8_t* words = place_for(job.target, start * width, reserve(&arena, n * width))
    cdef Joining joining
    cdef Source top
    joining.width, joining.rotation, joining.is_top, joining.crc, joining.unsummed = width, 1, True, 0, words
    joining.planes[0] = read_bytes(job.mantissa, start * (width - 1), rest_size, reserve(&arena, rest_size))
    joining.planes[1] = joining.planes[2] = joining.planes[0]
    if not (
        open_stream(&top, &reader, &arena, n, 1) and reader.next == reader.end
        and join_source(&top, &joining, words, n) and ended_cleanly(&top)
    ):
        return MALFORMED
    sum_up_to(&joining, words + n * width)
    write_bytes(job.target, start * width, n * width, words)
    return OK if joining.crc == expected else WRONG_CHECKSUM


cdef int check_companion(TensorView view, str name, size_t size, const uint8_t* probes, bint exact) except -1:
    cdef uint8_t found[PROBES]
    cdef int i, differing = 0
    if <size_t>view.nbytes < size or (exact and <size_t>view.nbytes > size):
        raise ForeignBufferError(
            f"{name} has {view.nbytes} bytes, and fixed was written with {size}: "
            "it is truncated, or comes from another call"
        )
    take_probes(&view.layout, size, found)
    for i in range(PROBES):
        differing += found[i] != probes[i]
    if size >= PROBES and differing >= PROBES // 2:
        raise ForeignBufferError(f"{name} comes from another call than fixed, or has been overwritten")
    return 0


def check_buffers(Header header not None, TensorView mantissa, TensorView fixed, TensorView var):
    """Whether the buffers are as large as the header says, and belong to it."""
    if <size_t>fixed.nbytes < header.summary.fixed_used:
        raise CorruptDataError(f"fixed is truncated: it has {fixed.nbytes} of {header.summary.fixed_used} bytes")
    mantissa_size = header.nbytes - header.nbytes // header.dtype.itemsize
    check_companion(mantissa, "mantissa", mantissa_size, header.summary.mantissa_probes, True)
    check_companion(var, "var", header.summary.var_used, header.summary.var_probes, False)


cdef inline bint lies_within(const Place* place, Header header) noexcept:
    return (
        (not place.fixed_size or place.fixed_start + place.fixed_size <= header.summary.fixed_used)
        and place.var_start + place.var_size <= header.summary.var_used
    )


def run_hans_decode(
    Header header not None, TensorView mantissa not None, TensorView fixed not None, TensorView var not None,
    TensorView target not None, TensorView workspace not None, int threads
):
    cdef Job job
    cdef Outcome outcome
    assert target.nbytes == header.nbytes and workspace.nbytes >= <Py_ssize_t>threads * WORKSPACE
    check_buffers(header, mantissa, fixed, var)
    job.mantissa, job.fixed, job.var, job.target = &mantissa.layout, &fixed.layout, &var.layout, &target.layout
    job.width, job.workspace = header.dtype.itemsize, workspace.layout.data
    job.n = header.nbytes // job.width
    cdef Dealer dealer = new_dealer(job.n, job.width, header.flags, header.size, header.summary.capacity)
    job.segment_values = dealer.segment_values
    cdef size_t i, length, directory_size = 4 * dealer.segments
    cdef Scratch scratch = Scratch(dealer.segments * sizeof(Place) + directory_size)
    cdef Place* places = <Place*>scratch.data
    cdef const uint8_t* lengths = NULL
    if lies_within(&dealer.directory, header):
        lengths = open_place(&job, &dealer.directory, <uint8_t*>(places + dealer.segments)).next
    if lengths == NULL or crc32c(0, lengths, directory_size) != header.summary.directory_crc:
        raise CorruptDataError("the list of segments in fixed is damaged")
    for i in range(dealer.segments):
        length = load_word(lengths + 4 * i, 4)
        places[i] = deal(&dealer, length)
        if length > dealer.segment_values + 4 + SEGMENT_OVERHEAD or not lies_within(&places[i], header):
            raise CorruptDataError(f"fixed gives segment {i + 1} the impossible length {length}")
    job.places = places
    run_parallel(decode_task, &job, dealer.segments, threads, &outcome)
    raise_for(outcome, dealer.segments, "mantissa, fixed or var")
