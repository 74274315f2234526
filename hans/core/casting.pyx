"""Floats of one type as another, bit for bit as docs/format.md defines it.

Everything goes by way of float32. No step is left to the processor's rounding or its handling of subnormals,
which a program can change. The loops have no branches, so that the compiler makes vector code of them.
"""

from cpython.bytearray cimport PyByteArray_FromStringAndSize
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hans.core.layout cimport read_bytes
from hans.core.view cimport TensorView, view_of, writable_view_of

cdef enum:
    BLOCK = 1024
    MAGNITUDE = 0x7FFFFFFF
    INFINITE = 0x7F800000
    QUIET_NAN = 0x7FC00000

cdef enum Type:
    FLOAT64, FLOAT32, FLOAT16, BFLOAT16, E5M2, E4M3FN

cdef struct Small:  # a type with fewer exponents than float32
    int bits, mantissa_bits, bias
    int32_t beyond, nan  # the least magnitude that is not finite, and that of the quiet NaN

cdef union Single:
    float value
    int32_t bits

cdef union Double:
    double value
    int64_t bits

# The most precise first.
CASTABLE = ("float64", "float32", "float16", "bfloat16", "float8_e5m2", "float8_e4m3fn")


cdef inline int32_t choose(bint condition, int32_t a, int32_t b) noexcept nogil:
    return b ^ ((a ^ b) & -<int32_t>condition)


cdef inline int32_t sign_of(uint32_t word, int bits) noexcept nogil:
    return word >> (bits - 1) << 31


cdef inline int32_t from_small(uint32_t word, Small small) noexcept nogil:
    cdef int32_t magnitude = word & ((1 << (small.bits - 1)) - 1)
    cdef int32_t result = (magnitude << (23 - small.mantissa_bits)) + ((127 - small.bias) << 23)
    cdef Single subnormal, unit
    unit.bits = (128 - small.bias - small.mantissa_bits) << 23
    subnormal.value = <float>magnitude * unit.value
    result = choose(magnitude < 1 << small.mantissa_bits, subnormal.bits, result)
    result = choose(magnitude >= small.beyond, QUIET_NAN, result)
    result = choose((magnitude == small.beyond) & (small.beyond != small.nan), INFINITE, result)
    return result | sign_of(word, small.bits)


cdef inline int32_t to_small(uint32_t word, Small small) noexcept nogil:
    cdef int shift = 23 - small.mantissa_bits
    cdef int32_t magnitude = word & MAGNITUDE, least_normal = (128 - small.bias) << 23
    cdef int32_t result = magnitude - ((127 - small.bias) << 23)
    cdef int32_t most = small.beyond - (small.beyond == small.nan)  # infinity, if there is one
    cdef bint is_subnormal = magnitude < least_normal
    cdef Single halves, whole  # in halves of the least subnormal
    result = (result + (1 << (shift - 1)) - 1 + (result >> shift & 1)) >> shift
    halves.bits = choose(is_subnormal, magnitude, 0) + ((small.bias + small.mantissa_bits) << 23)
    cdef int32_t count = <int32_t>halves.value
    whole.value = <float>count
    result = choose(is_subnormal, (count + ((whole.bits != halves.bits) | (count >> 1 & 1))) >> 1, result)
    result = choose(magnitude > INFINITE, small.nan, choose(result > most, most, result))
    return result | word >> 31 << (small.bits - 1)


cdef inline uint32_t to_bfloat16(uint32_t word) noexcept nogil:
    cdef uint32_t settled = to_float32(word)
    return (settled + 0x7FFF + (settled >> 16 & 1)) >> 16


cdef inline uint32_t to_float32(uint32_t word) noexcept nogil:
    return choose(<int32_t>(word & MAGNITUDE) > INFINITE, sign_of(word, 32) | QUIET_NAN, word)


cdef inline uint32_t from_float64(uint64_t word) noexcept nogil:
    cdef int64_t magnitude = word << 1 >> 1, fraction = (<int64_t>1 << 52) - 1
    cdef int64_t exponent = (magnitude >> 52) - (1023 - 127), kept = max(exponent, 1)
    cdef int shift = min(29 + kept - exponent, 62)
    cdef int64_t result = ((kept - 1) << 52) + (magnitude & fraction) + fraction + 1
    result = min((result + (<int64_t>1 << (shift - 1)) - 1 + (result >> shift & 1)) >> shift, <int64_t>INFINITE)
    return choose(magnitude > <int64_t>0x7FF << 52, QUIET_NAN, result) | word >> 63 << 31


cdef inline uint64_t to_float64(uint32_t word) noexcept nogil:
    cdef int32_t magnitude = to_float32(word) & MAGNITUDE
    cdef int64_t rebias = 0x7FF - 0xFF if magnitude >= INFINITE else 1023 - 127
    cdef int64_t result = (<int64_t>magnitude << 29) + (rebias << 52)
    cdef Double subnormal, unit
    unit.bits = <int64_t>(1023 - 149) << 52
    subnormal.value = <double>magnitude * unit.value
    return (subnormal.bits if magnitude < 1 << 23 else result) | <uint64_t>(word >> 31) << 63


cdef void widen(Type kind, const uint64_t* source, size_t n, uint32_t* words) noexcept nogil:
    cdef size_t i
    if kind == FLOAT64:
        for i in range(n):
            words[i] = from_float64(source[i])
    elif kind == FLOAT32:
        memcpy(words, source, 4 * n)
    elif kind == BFLOAT16:
        for i in range(n):
            words[i] = <uint32_t>(<const uint16_t*>source)[i] << 16
    elif kind == FLOAT16:
        for i in range(n):
            words[i] = from_small((<const uint16_t*>source)[i], Small(16, 10, 15, 0x7C00, 0x7E00))
    elif kind == E5M2:
        for i in range(n):
            words[i] = from_small((<const uint8_t*>source)[i], Small(8, 2, 15, 0x7C, 0x7E))
    else:
        for i in range(n):
            words[i] = from_small((<const uint8_t*>source)[i], Small(8, 3, 7, 0x7F, 0x7F))


cdef void narrow(Type kind, const uint32_t* words, size_t n, uint64_t* target) noexcept nogil:
    cdef size_t i
    if kind == FLOAT64:
        for i in range(n):
            target[i] = to_float64(words[i])
    elif kind == FLOAT32:
        for i in range(n):
            (<uint32_t*>target)[i] = to_float32(words[i])
    elif kind == BFLOAT16:
        for i in range(n):
            (<uint16_t*>target)[i] = to_bfloat16(words[i])
    elif kind == FLOAT16:
        for i in range(n):
            (<uint16_t*>target)[i] = to_small(words[i], Small(16, 10, 15, 0x7C00, 0x7E00))
    elif kind == E5M2:
        for i in range(n):
            (<uint8_t*>target)[i] = to_small(words[i], Small(8, 2, 15, 0x7C, 0x7E))
    else:
        for i in range(n):
            (<uint8_t*>target)[i] = to_small(words[i], Small(8, 3, 7, 0x7F, 0x7F))


def can_cast(source_dtype, target_dtype):
    return source_dtype.name != target_dtype.name and source_dtype.name in CASTABLE and target_dtype.name in CASTABLE


def cast_into(source, source_dtype, target, target_dtype):
    """Both hold as many floats, at any address. The source may have strides."""
    cdef TensorView old = view_of(source, "source"), new = writable_view_of(target, "target")
    cdef Type old_kind = CASTABLE.index(source_dtype.name), new_kind = CASTABLE.index(target_dtype.name)
    cdef size_t old_size = source_dtype.itemsize, new_size = target_dtype.itemsize
    cdef size_t n, done = 0, count = old.nbytes // old_size
    cdef uint64_t aligned[BLOCK]
    cdef uint32_t words[BLOCK]
    cdef const uint8_t* data
    if not new.contiguous or new.nbytes != count * new_size or old.nbytes != count * old_size:
        raise ValueError("the target must be contiguous, and hold as many floats as the source")
    with nogil:
        while done < count:
            n = min(count - done, <size_t>BLOCK)
            data = read_bytes(&old.layout, done * old_size, n * old_size, <uint8_t*>aligned)
            if <size_t>data % old_size:
                data = <uint8_t*>memcpy(aligned, data, n * old_size)
            widen(old_kind, <const uint64_t*>data, n, words)
            narrow(new_kind, words, n, aligned)
            memcpy(new.layout.data + done * new_size, aligned, n * new_size)
            done += n


def stored_range(source_dtype, target_dtype, offset, size):
    """The offset and the size, before the cast, of these bytes after it."""
    first, end = offset // target_dtype.itemsize, (offset + size + target_dtype.itemsize - 1) // target_dtype.itemsize
    return first * source_dtype.itemsize, (end - first) * source_dtype.itemsize


def read_cast(read, source_dtype, target_dtype, offset, buffer):
    """`read(offset, buffer)` gives bytes before the cast. Those asked for may begin or end within a float."""
    start, size = stored_range(source_dtype, target_dtype, offset, len(buffer))
    stored = memoryview(PyByteArray_FromStringAndSize(NULL, size))
    read(start, stored)
    size = size // source_dtype.itemsize * target_dtype.itemsize
    if size == len(buffer):
        cast_into(stored, source_dtype, buffer, target_dtype)
    else:
        whole = memoryview(PyByteArray_FromStringAndSize(NULL, size))
        cast_into(stored, source_dtype, whole, target_dtype)
        buffer[:] = whole[offset % target_dtype.itemsize:][:len(buffer)]
