"""HansEncode's kernels: count the pdf, then code the top bytes with it. Arguments are already checked."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from hans.codec._buffers cimport MAX_SEGMENT, Arena, Writer, emit, reserve, store_word
from hans.codec._fields cimport split_and_sum, split_top
from hans.codec._histogram cimport Histogram, count_all
from hans.codec._pdf cimport plan_from_pdf, sign_last
from hans.codec._simd cimport Splitting
from hans.codec._slots cimport RESHUFF, Dealer, Place, deal, new_dealer
from hans.codec._stream_encoder cimport Plan, write_planned
from hans.core.layout cimport Layout, place_for, read_bytes, write_bytes
from hans.core.memory cimport Scratch
from hans.core.pool cimport Outcome, pass_turn, run_parallel, wait_for_turn
from hans.core.view cimport TensorView

from hans.codec._operator_header import MAX_HEADER, header_size, make_header, probe_host
from hans.codec._pdf import pdf_from_counts
from hans.codec._slots import whole_elements

cdef enum:
    WORKSPACE = 5 * MAX_SEGMENT  # for each thread

WORKSPACE_PER_THREAD = WORKSPACE

cdef uint8_t zeros[16384]

cdef struct Job:
    const Layout* source
    const Layout* mantissa
    const Layout* fixed
    const Layout* var
    int width
    size_t n, threads
    uint8_t* workspace
    uint64_t* counts  # 256 for each thread
    uint32_t* lengths
    Plan plan
    Dealer dealer
    Py_ssize_t turn


cdef int count_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Arena arena = Arena(job.workspace + <size_t>seat * WORKSPACE)
    cdef size_t start = index * job.dealer.segment_values, n = min(job.dealer.segment_values, job.n - start)
    cdef const uint8_t* words = read_bytes(
        job.source, start * job.width, n * job.width, reserve(&arena, n * job.width)
    )
    cdef uint8_t* top = reserve(&arena, n)
    cdef Histogram histogram
    cdef int value
    split_top(words, n, job.width, top, reserve(&arena, n * (job.width - 1)))
    count_all(&histogram, top, n)
    for value in range(256):
        job.counts[256 * seat + value] += histogram.counts[sign_last(value)]
    return 0


cdef bytes count_pdf(Job* job):
    cdef Outcome outcome
    cdef Scratch counts = Scratch(job.threads * 256 * sizeof(uint64_t))
    cdef size_t i
    memset(counts.data, 0, counts.size)
    job.counts = <uint64_t*>counts.data
    run_parallel(count_task, job, job.dealer.segments, job.threads, &outcome)
    for i in range(256, 256 * job.threads):
        job.counts[i % 256] += job.counts[i]
    return pdf_from_counts([job.counts[i] for i in range(256)])


cdef void write_placed(const Job* job, Place* place, const uint8_t* data, size_t size) noexcept nogil:
    """Write the next `size` bytes of a place, and advance it."""
    cdef size_t fits = min(size, place.fixed_size)
    write_bytes(job.fixed, place.fixed_start, fits, data)
    write_bytes(job.var, place.var_start, size - fits, data + fits)
    place.fixed_start += fits
    place.fixed_size -= fits
    place.var_start += size - fits


cdef void write_zeros(const Layout* layout, size_t start, size_t end) noexcept nogil:
    while start < end:
        write_bytes(layout, start, min(end - start, sizeof(zeros)), zeros)
        start += sizeof(zeros)


cdef int encode_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef size_t step = job.dealer.segment_values, start = index * step, n = min(step, job.n - start)
    cdef size_t width = job.width
    cdef Writer writer
    cdef int i
    writer.arena.next = job.workspace + <size_t>seat * WORKSPACE
    writer.pieces.count = writer.pieces.size = 0
    writer.thorough = False
    cdef const uint8_t* words = read_bytes(job.source, start * width, n * width, reserve(&writer.arena, n * width))
    cdef uint8_t* rest = place_for(job.mantissa, start * (width - 1), reserve(&writer.arena, n * (width - 1)))
    cdef uint8_t* top = reserve(&writer.arena, n)
    cdef uint8_t crc[4]
    cdef Splitting splitting
    splitting.width, splitting.is_top, splitting.crc = width, True, 0
    splitting.planes[0], splitting.planes[1] = rest, top
    split_and_sum(words, n, &splitting)
    store_word(crc, 4, splitting.crc)
    write_bytes(job.mantissa, start * (width - 1), n * (width - 1), rest)
    emit(&writer, crc, 4)
    write_planned(&writer, &job.plan, top, NULL, n, False)
    job.lengths[index] = writer.pieces.size

    wait_for_turn(&job.turn, index)
    cdef Place place = deal(&job.dealer, writer.pieces.size)
    pass_turn(&job.turn)
    for i in range(writer.pieces.count):
        write_placed(job, &place, writer.pieces.data[i], writer.pieces.sizes[i])
    write_zeros(job.fixed, place.fixed_start, place.fixed_start + place.gap)
    return 0


def run_hans_encode(
    TensorView source not None, TensorView pdf not None, bint statistic, int flags,
    TensorView mantissa not None, TensorView fixed not None, TensorView var not None,
    TensorView workspace not None, int threads
):
    """Returns the bytes used of `fixed` and `var`."""
    cdef Job job
    cdef Outcome outcome
    assert workspace.nbytes >= <Py_ssize_t>threads * WORKSPACE
    job.source, job.mantissa, job.fixed, job.var = &source.layout, &mantissa.layout, &fixed.layout, &var.layout
    job.width, job.n, job.threads, job.turn = source.dtype.itemsize, source.size, threads, 0
    job.workspace = workspace.layout.data
    job.dealer = new_dealer(job.n, job.width, flags, header_size(source), fixed.nbytes)
    cdef Scratch directory = Scratch(4 * job.dealer.segments)
    job.lengths = <uint32_t*>directory.data

    cdef bytes counts = count_pdf(&job) if statistic else pdf.read(0, pdf.nbytes)
    if statistic:
        write_bytes(&pdf.layout, 0, len(counts), counts)
    plan_from_pdf(&job.plan, counts, job.dealer.segment_values, job.width)
    write_zeros(job.fixed, 0, MAX_HEADER)  # an interrupted call must not leave an old header valid
    run_parallel(encode_task, &job, job.dealer.segments, threads, &outcome)

    cdef size_t fixed_used = job.dealer.fixed_used, var_used = job.dealer.var_used
    cdef size_t fixed_end = whole_elements(fixed_used, job.width), var_end = whole_elements(var_used, job.width)
    write_placed(&job, &job.dealer.directory, directory.data, directory.size)
    if flags & RESHUFF:
        write_zeros(job.fixed, fixed_used, min(fixed_end, <size_t>fixed.nbytes))
    write_zeros(job.var, var_used, min(var_end, <size_t>var.nbytes))
    cdef bytes header = make_header(
        source, flags, fixed.nbytes, fixed_used, var_used, probe_host(mantissa, mantissa.nbytes),
        probe_host(var, var_used), (<const char*>directory.data)[:directory.size]
    )
    write_bytes(job.fixed, 0, len(header), header)
    return fixed_end, var_end
