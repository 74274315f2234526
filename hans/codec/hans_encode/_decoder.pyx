"""HansDecode's kernel. The header has vouched for the buffers' sizes, and for nothing in the segments."""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memmove

from hans.codec.common._arena cimport Arena, reserve, run_in_arena
from hans.codec.common._buffers cimport MAX_SEGMENT, Reader, take_word
from hans.codec.common._kernels cimport Joining
from hans.codec.common._status cimport MALFORMED, OK, WRONG_CHECKSUM
from hans.codec.entropy._stream cimport ZSTD
from hans.codec.entropy._stream_decoder cimport Source, ended_cleanly, open_stream
from hans.codec.frame._header cimport raise_for
from hans.codec.hans_encode._operator_header cimport Header
from hans.codec.hans_encode._slots cimport Place, new_placer
from hans.codec.segment._planes cimport join_source, sum_up_to
from hans.core.layout cimport Layout, place_for, read_bytes, write_bytes
from hans.core.pool cimport Outcome, run_parallel
from hans.core.view cimport TensorView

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
        return Reader(start, start + size, layout.data + layout.nbytes, True, 0, 0)
    if place.fixed_size:
        memmove(scratch, read_bytes(job.fixed, place.fixed_start, place.fixed_size, scratch), place.fixed_size)
    cdef uint8_t* rest = scratch + place.fixed_size
    if place.var_size:
        memmove(rest, read_bytes(job.var, place.var_start, place.var_size, rest), place.var_size)
    return Reader(scratch, scratch + size, scratch + size, True, 0, 0)


cdef int decode_segment(void* context, Py_ssize_t index, Arena* arena) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef size_t start = index * job.segment_values, n = min(job.segment_values, job.n - start)
    cdef size_t width = job.width, rest_size = n * (width - 1)
    cdef Reader reader = open_place(job, &job.places[index], reserve(arena, job.segment_values + 8))
    cdef uint32_t expected = take_word(&reader, 4)
    cdef uint8_t* words = place_for(job.target, start * width, reserve(arena, n * width))
    cdef Joining joining
    cdef Source top
    joining.width, joining.rotation, joining.is_top, joining.crc, joining.unsummed = width, 1, True, 0, words
    joining.planes[0] = read_bytes(job.mantissa, start * (width - 1), rest_size, reserve(arena, rest_size))
    joining.planes[1] = joining.planes[2] = joining.planes[0]
    if reader.next < reader.end and reader.next[0] == ZSTD:  # never written, so a GPU need not read it
        return MALFORMED
    if not (
        open_stream(&top, &reader, arena, n, 1) and reader.next == reader.end
        and join_source(&top, &joining, words, n) and ended_cleanly(&top)
    ):
        return reader.cause or MALFORMED
    sum_up_to(&joining, words + n * width)
    write_bytes(job.target, start * width, n * width, words)
    return OK if joining.crc == expected else WRONG_CHECKSUM


cdef int decode_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef uint8_t* scratch = (<Job*>context).workspace + <size_t>worker * WORKSPACE
    return run_in_arena(decode_segment, context, index, scratch, WORKSPACE)


def run_hans_decode(
    Header header not None, TensorView mantissa not None, TensorView fixed not None, TensorView var not None,
    TensorView target not None, TensorView workspace not None, int threads
):
    cdef Job job
    cdef Outcome outcome
    assert target.nbytes == header.nbytes and workspace.nbytes >= <Py_ssize_t>threads * WORKSPACE
    job.mantissa, job.fixed, job.var, job.target = &mantissa.layout, &fixed.layout, &var.layout, &target.layout
    job.width, job.workspace = header.dtype.itemsize, workspace.layout.data
    job.n = header.nbytes // job.width
    job.segment_values = new_placer(job.n, job.width, 0, 0, 0).segment_values
    cdef bytearray places = header.locate(fixed.read, var.read)
    cdef size_t count = len(places) // sizeof(Place)
    job.places = <Place*><char*>places
    run_parallel(decode_task, &job, count, threads, &outcome)
    raise_for(outcome, count, "mantissa, fixed or var")
