"""HansEncode's kernels: count the pdf, then code the top bytes with it. Arguments are already checked."""

from libc.stdint cimport INT32_MAX, int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from hans.codec._buffers cimport MAX_SEGMENT, Arena, Writer, bit_length, ceil_div, emit, reserve, store_word
from hans.codec._checksum cimport crc32c
from hans.codec._fields cimport split_top
from hans.codec._header cimport put_description
from hans.codec._histogram cimport Histogram, count_all
from hans.codec._slots cimport FITTED, RESHUFF, Dealer, Place, Summary, deal, new_dealer, take_probes
from hans.codec._stream cimport Plan, plan_from_counts, write_planned
from hans.core.memory cimport Scratch
from hans.core.pool cimport Outcome, pass_turn, run_parallel, wait_for_turn
from hans.core.view cimport Layout, TensorView, place_for, read_bytes, write_bytes

from hans.codec._header import OPERATOR_MAGIC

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


cdef inline uint8_t sign_last(uint8_t top) noexcept nogil:
    return top << 1 | top >> 7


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


cpdef list fit_counts(list counts, uint64_t limit):
    """Scale counts down until none is above `limit`. None that is positive becomes zero."""
    divisor = -(-max(counts) // <object>limit) or 1
    return [-(-count // divisor) for count in counts] if divisor > 1 else counts


cdef int count_pdf(Job* job, int32_t* pdf) except -1:
    cdef Outcome outcome
    cdef Scratch counts = Scratch(job.threads * 256 * sizeof(uint64_t))
    cdef size_t i
    memset(counts.data, 0, counts.size)
    job.counts = <uint64_t*>counts.data
    run_parallel(count_task, job, job.dealer.segments, job.threads, &outcome)
    for i in range(256, 256 * job.threads):
        job.counts[i % 256] += job.counts[i]
    for i, count in enumerate(fit_counts([job.counts[i] for i in range(256)], INT32_MAX)):
        pdf[i] = count
    return 0


cdef void plan_from_pdf(Job* job, const int32_t* pdf) noexcept nogil:
    cdef Histogram histogram
    cdef uint64_t total = 0
    cdef int value
    for value in range(256):
        total += max(pdf[value], 0)
    cdef int excess = max(bit_length(total) - 20, 0)
    histogram.total = 0
    for value in range(256):
        histogram.counts[sign_last(value)] = ceil_div(max(pdf[value], 0), 1 << excess)
        histogram.total += histogram.counts[sign_last(value)]
    plan_from_counts(&job.plan, &histogram, job.dealer.segment_values, 8 * (job.width - 1))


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
    store_word(crc, 4, crc32c(0, words, n * width))
    split_top(words, n, width, top, rest)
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
    TensorView source not None, TensorView pdf not None, bint statistic, bint reshuff, bint fitted,
    TensorView mantissa not None, TensorView fixed not None, TensorView var not None,
    TensorView workspace not None, int threads
):
    """Returns the bytes used of `fixed` and `var`. `fitted` says that `fixed` will be cut down to those."""
    cdef Job job
    cdef Outcome outcome
    cdef Summary summary
    cdef uint8_t header[1024]
    cdef int32_t counts[256]
    cdef int flags = RESHUFF * reshuff | FITTED * fitted
    assert workspace.nbytes >= <Py_ssize_t>threads * WORKSPACE
    job.source, job.mantissa, job.fixed, job.var = &source.layout, &mantissa.layout, &fixed.layout, &var.layout
    job.width, job.n, job.threads, job.turn = source.dtype.itemsize, source.size, threads, 0
    job.workspace = workspace.layout.data
    cdef uint8_t* summary_at = put_description(header, OPERATOR_MAGIC, flags, source.dtype, b"", source.shape)
    cdef size_t header_size = summary_at + sizeof(Summary) - <uint8_t*>header
    job.dealer = new_dealer(job.n, job.width, flags, header_size, fixed.nbytes)
    cdef Scratch directory = Scratch(4 * job.dealer.segments)
    job.lengths = <uint32_t*>directory.data

    if statistic:
        count_pdf(&job, counts)
        write_bytes(&pdf.layout, 0, sizeof(counts), <uint8_t*>counts)
    else:
        given = pdf.read(0, sizeof(counts))
        memcpy(counts, <const char*>given, sizeof(counts))
    plan_from_pdf(&job, counts)
    write_zeros(job.fixed, 0, 512)  # an interrupted call must not leave an old header valid
    run_parallel(encode_task, &job, job.dealer.segments, threads, &outcome)

    summary.capacity, summary.fixed_used = fixed.nbytes, job.dealer.fixed_used
    summary.var_used = job.dealer.var_used
    write_placed(&job, &job.dealer.directory, directory.data, directory.size)
    if reshuff:
        write_zeros(job.fixed, summary.fixed_used, min(whole(summary.fixed_used, job.width), summary.capacity))
    write_zeros(job.var, summary.var_used, min(whole(summary.var_used, job.width), <size_t>var.nbytes))
    take_probes(job.mantissa, mantissa.nbytes, summary.mantissa_probes)
    take_probes(job.var, summary.var_used, summary.var_probes)
    summary.directory_crc = crc32c(0, directory.data, directory.size)
    memcpy(summary_at, &summary, sizeof(Summary))
    store_word(header + header_size - 4, 4, crc32c(0, header, header_size - 4))
    write_bytes(job.fixed, 0, header_size, header)
    return whole(summary.fixed_used, job.width), whole(summary.var_used, job.width)


cdef inline size_t whole(size_t size, size_t itemsize) noexcept:
    return ceil_div(size, itemsize) * itemsize
