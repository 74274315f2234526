"""HansEncode's pdf: made from counts, and turned into the one plan that codes every segment."""

from libc.stdint cimport INT32_MAX, int32_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hans.codec.common._buffers cimport bit_length, ceil_div
from hans.codec.common._histogram cimport Histogram
from hans.codec.common._tuning cimport tuning_for
from hans.codec.entropy._rans cimport encoding_table
from hans.codec.entropy._stream cimport NARROW, RAW, WIDE
from hans.codec.entropy._stream_encoder cimport lanes_for, plan_from_counts, put_rans_header
from hans.codec.entropy._table cimport MAX_TABLE_BYTES


def pdf_from_counts(list counts):
    """256 int32. Counts are scaled down only if one would overflow, and none that is positive becomes zero."""
    cdef int32_t pdf[256]
    divisor = -(-max(counts) // <object>INT32_MAX) or 1
    cdef int value
    for value in range(256):
        pdf[value] = -(-counts[value] // divisor) if divisor > 1 else counts[value]
    return (<const char*>pdf)[:sizeof(pdf)]


cdef int plan_from_pdf(Plan* plan, bytes pdf, size_t segment_values, int width) except -1:
    cdef Histogram histogram
    cdef int32_t counts[256]
    cdef uint64_t total = 0
    cdef int value
    assert len(pdf) == sizeof(counts)
    memcpy(counts, <const char*>pdf, sizeof(counts))
    for value in range(256):
        total += max(counts[value], 0)
    cdef int excess = max(bit_length(total) - 20, 0)
    histogram.total = 0
    for value in range(256):
        histogram.counts[sign_last(value)] = ceil_div(max(counts[value], 0), 1 << excess)
        histogram.total += histogram.counts[sign_last(value)]
    plan_from_counts(plan, &histogram, segment_values, tuning_for("fast"), 8 * (width - 1))
    return 0


def export_plan(bytes pdf, size_t segment_values, size_t last_values, int width):
    """The plan, for a coder elsewhere: each byte's start << 16 | frequency, and then the start of the
    stream (its header and table) for a whole segment and for the last one.
    """
    cdef Plan plan
    cdef uint32_t entries[256]
    cdef uint8_t start[2 + MAX_TABLE_BYTES]
    plan_from_pdf(&plan, pdf, segment_values, width)
    if plan.mode != NARROW and plan.mode != WIDE:
        return bytes(sizeof(entries)), bytes([RAW]), bytes([RAW])
    encoding_table(&plan.table, entries)
    exported = [(<const char*>entries)[:sizeof(entries)]]
    for n in (segment_values, last_values):
        size = put_rans_header(start, &plan, lanes_for(plan.mode, n, tuning_for("fast"))) - <uint8_t*>start
        exported.append((<const char*>start)[:size])
    return tuple(exported)
