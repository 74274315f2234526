"""HansEncode's pdf: made from counts, and turned into the one plan that codes every segment."""

from libc.stdint cimport INT32_MAX, int32_t, uint64_t
from libc.string cimport memcpy

from hans.codec.common._buffers cimport bit_length, ceil_div
from hans.codec.common._histogram cimport Histogram
from hans.codec.common._tuning cimport tuning_for
from hans.codec.entropy._stream_encoder cimport plan_from_counts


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
