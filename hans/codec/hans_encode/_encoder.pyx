"""HansEncode's kernels: count the pdf, then code the top bytes with it. Arguments are already checked."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from hans.codec.common._arena cimport Arena, Work, reserve, run_in_arena
from hans.codec.common._buffers cimport MAX_SEGMENT, Pieces, Writer, emit, store_word
from hans.codec.common._fields cimport split_and_sum
from hans.codec.common._histogram cimport Histogram, count_tops
from hans.codec.common._kernels cimport Splitting, Upcoming
from hans.codec.common._tuning cimport Tuning, tuning_for
from hans.codec.entropy._stream_encoder cimport Plan, write_planned
from hans.codec.frame._header cimport raise_for
from hans.codec.hans_encode._pdf cimport plan_from_pdf, sign_last
from hans.codec.hans_encode._slots cimport RESHUFF, Place, Placer, new_placer, place_next
from hans.core.layout cimport Layout, place_for, read_bytes, write_bytes
from hans.core.memory cimport Scratch
from hans.core.pool cimport Outcome, pass_turn, run_parallel, wait_for_turn
from hans.core.view cimport TensorView

from hans.codec.hans_encode._operator_header import MAX_HEADER, header_size, make_header, probe_host
from hans.codec.hans_encode._pdf import pdf_from_counts
from hans.codec.hans_encode._slots import whole_elements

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
    const Tuning* tuning
    Plan plan
    Placer placer
    Py_ssize_t turn

cdef struct Task:
    Job* job
    int worker
    uint8_t crc[4]
    Writer writer


cdef int run_task(Work work, Task* task, void* context, Py_ssize_t index, int worker) noexcept nogil:
    task.job, task.worker = <Job*>context, worker
    return run_in_arena(work, task, index, task.job.workspace + <size_t>worker * WORKSPACE, WORKSPACE)


cdef int count_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Task task
    return run_task(count_segment, &task, context, index, worker)


cdef int count_segment(void* context, Py_ssize_t index, Arena* arena) noexcept nogil:
    cdef Job* job = (<Task*>context).job
    cdef size_t start = index * job.placer.segment_values, n = min(job.placer.segment_values, job.n - start)
    cdef const uint8_t* words = read_bytes(
        job.source, start * job.width, n * job.width, reserve(arena, n * job.width)
    )
    cdef Histogram histogram
    cdef int value
    count_tops(&histogram, words, n, job.width, reserve(arena, n * job.width))
    for value in range(256):
        job.counts[256 * (<Task*>context).worker + value] += histogram.counts[sign_last(value)]
    return 0


cdef bytes count_pdf(Job* job):
    cdef Outcome outcome
    cdef Scratch counts = Scratch(job.threads * 256 * sizeof(uint64_t))
    cdef size_t i
    memset(counts.data, 0, counts.size)
    job.counts = <uint64_t*>counts.data
    run_parallel(count_task, job, job.placer.segments, job.threads, &outcome)
    raise_for(outcome, job.placer.segments, "the input")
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


cdef int code_segment(void* context, Py_ssize_t index, Arena* arena) noexcept nogil:
    cdef Task* task = <Task*>context
    cdef const Job* job = task.job
    cdef size_t step = job.placer.segment_values, start = index * step, n = min(step, job.n - start)
    cdef size_t width = job.width, rest_size = n * (width - 1)
    cdef const uint8_t* words = read_bytes(job.source, start * width, n * width, reserve(arena, n * width))
    cdef Splitting split
    split.width, split.is_top, split.crc = width, True, 0
    split.planes[0] = place_for(job.mantissa, start * (width - 1), reserve(arena, rest_size))
    split.planes[1] = reserve(arena, n)
    split_and_sum(words, n, &split)
    store_word(task.crc, 4, split.crc)
    write_bytes(job.mantissa, start * (width - 1), rest_size, split.planes[0])
    task.writer.arena, task.writer.tuning = arena[0], job.tuning
    cdef size_t data = <size_t>job.source.data, upcoming = start + job.threads * step  # workers mostly take turns
    task.writer.upcoming = Upcoming(data + upcoming * width, data + min(upcoming + step, job.n) * width)
    if job.source.rank:
        task.writer.upcoming.end = 0
    emit(&task.writer, task.crc, 4)
    write_planned(&task.writer, &job.plan, split.planes[1], NULL, n, False)
    return 0


cdef int encode_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Task task
    cdef Pieces* pieces = &task.writer.pieces
    pieces.count = pieces.size = 0
    cdef int i, status = run_task(code_segment, &task, context, index, worker)
    job.lengths[index] = pieces.size

    wait_for_turn(&job.turn, index)
    cdef Place place = place_next(&job.placer, pieces.size)
    pass_turn(&job.turn)
    for i in range(pieces.count):
        write_placed(job, &place, pieces.data[i], pieces.sizes[i])
    write_zeros(job.fixed, place.fixed_start, place.fixed_start + place.gap)
    return status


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
    job.workspace, job.tuning = workspace.layout.data, tuning_for("fast")
    job.placer = new_placer(job.n, job.width, flags, header_size(source), fixed.nbytes)
    cdef Scratch directory = Scratch(4 * job.placer.segments)
    job.lengths = <uint32_t*>directory.data

    cdef bytes counts = count_pdf(&job) if statistic else pdf.read(0, pdf.nbytes)
    if statistic:
        write_bytes(&pdf.layout, 0, len(counts), counts)
    plan_from_pdf(&job.plan, counts, job.placer.segment_values, job.width)
    write_zeros(job.fixed, 0, MAX_HEADER)  # an interrupted call must not leave an old header valid
    run_parallel(encode_task, &job, job.placer.segments, threads, &outcome)
    raise_for(outcome, job.placer.segments, "the input")

    cdef size_t fixed_used = job.placer.fixed_used, var_used = job.placer.var_used
    cdef size_t fixed_end = whole_elements(fixed_used, job.width), var_end = whole_elements(var_used, job.width)
    write_placed(&job, &job.placer.directory, directory.data, directory.size)
    if flags & RESHUFF:
        write_zeros(job.fixed, fixed_used, min(fixed_end, <size_t>fixed.nbytes))
    write_zeros(job.var, var_used, min(var_end, <size_t>var.nbytes))
    cdef bytes header = make_header(
        source, flags, fixed.nbytes, fixed_used, var_used, probe_host(mantissa, mantissa.nbytes),
        probe_host(var, var_used), (<const char*>directory.data)[:directory.size]
    )
    write_bytes(job.fixed, 0, len(header), header)
    return fixed_end, var_end
