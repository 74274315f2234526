"""Zstandard frames, as segments, streams and the container's index hold them."""

import zstandard

from .conventions import Invalid, require


def read_zstd_frame(data, expected_size=None):
    try:
        declared = zstandard.frame_content_size(data)
        require(declared >= 0 and expected_size in (None, declared), "a zstd frame declares its size")
        decompressor = zstandard.ZstdDecompressor().decompressobj()
        content = decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise Invalid("a zstd frame follows RFC 8878") from error
    require(decompressor.eof and not decompressor.unused_data, "there is one whole zstd frame")
    return content


def read_zstd_block(cursor, size):
    data = cursor.take(cursor.varint())
    content = read_zstd_frame(data, size)
    require(zstandard.get_frame_parameters(data).window_size <= 262144, "the window is at most 262144 bytes")
    return content
