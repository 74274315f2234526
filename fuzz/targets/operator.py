"""HansEncode's buffers, on every instruction set. Parts: the description, the rest of `fixed`, and `var`.

`mantissa` holds no structure, so it is made up.
"""

import struct

import numpy as np

from fuzz import parts
from fuzz.checks import MAX_OUTPUT, attempt, decode_on_every_path, exact_copy
from fuzz.repair import description, sealed, split_description
from hans import bytes_used, decode, encode
from hans.codec import OPERATOR_MAGIC, checksum
from hans.codec.hans_encode import Header, segment_count
from tests.codec.samples import bell, chance
from tests.helpers import BF16, noise

STRIDED, FIT_SIZES = 2, 4
SUMMARY = struct.Struct("<3Q16s16s2I")
FILLER = 0x55


def run(data):
    options, (fields, rest, var, *_) = parts.split(data, 3)
    if options & parts.AS_IT_IS:
        attempt(bytes_used, exact_copy(data[1:]))
        attempt(decode, b"", exact_copy(data[1:]), None, threads=1)
        return
    start = description(OPERATOR_MAGIC, fields)
    header = attempt(Header, _repaired(start, rest, var, 0, options))
    if header is None:
        return
    n, width = header.nbytes // header.dtype.itemsize, header.dtype.itemsize
    fixed = _repaired(start, rest, var, segment_count(n, width), options)
    if header.nbytes > MAX_OUTPUT:
        assert attempt(decode, b"", fixed, var, threads=1) is None  # with no cap: the mantissa is too short
        return
    mantissa = np.full(n * (width - 1), FILLER, np.uint8)
    buffers = [exact_copy(buffer, options & STRIDED) for buffer in (fixed, var)]
    if segment_count(n, width) == 1:
        decode_on_every_path(lambda out: _decode(mantissa, buffers, out, header), header.nbytes)
    else:
        attempt(decode, mantissa, *buffers, threads=1)


def _decode(mantissa, buffers, out, header):
    decode(mantissa, *buffers, out=out.view(header.dtype.numpy), threads=1)


def _repaired(start, rest, var, segments, options):
    capacity, fixed_used, var_used, *_ = SUMMARY.unpack_from(rest.ljust(SUMMARY.size))
    body, header_size = rest[SUMMARY.size :], len(start) + SUMMARY.size
    if options & FIT_SIZES:
        capacity = fixed_used = header_size + len(body)
        var_used = len(var)
        if segments == 1:
            body = struct.pack("<I", max(len(body) + len(var) - 4, 0)) + body[4:]
    directory = (body[: max(capacity - header_size, 0)] + var)[: 4 * segments]
    used = var[:var_used]
    probes = bytes(used[len(used) * (2 * i + 1) // 32] if used else 0 for i in range(16))
    summary = SUMMARY.pack(
        capacity, fixed_used, var_used, bytes([FILLER] * 16), probes, checksum(directory), 0
    )
    return sealed(start + summary[:-4]) + body


def _tensor(symbols, dtype):
    """Its top bytes are coded as these symbols, and the rest is filler."""
    elements = np.full((len(symbols), dtype.itemsize), FILLER, np.uint8)
    elements[:, -1] = symbols >> 1 | (symbols & 1) << 7
    return elements.view(dtype).reshape(-1)


def seeds():
    n = 32768
    exponents = (bell(n).view("u4") >> 23).astype(np.uint8)
    tops = [
        exponents,
        noise(n) * chance(n, 8),
        np.full(n, 9),
        noise(n),
        noise(4 * n + 64) * chance(4 * n + 64, 1),
    ]
    for top in tops:
        for dtype in (BF16, np.dtype("f4")):
            x = _tensor(top, dtype)
            for number, room in enumerate((None, None, 512, 1500)):
                out = (None, None, room and np.zeros(room, np.uint8), None)
                *_, fixed, var = encode(x, reshuff=number % 2, out=out)
                fixed = fixed.tobytes()[: bytes_used(fixed)[0]]
                options = (0, FIT_SIZES, STRIDED, 0)[number]
                yield parts.join(options, *split_description(fixed), var.tobytes())
    yield parts.join(parts.AS_IT_IS, fixed)
