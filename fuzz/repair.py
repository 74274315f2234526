"""Rewrites the checksums in the headers of frames and operator buffers, so that mutations get past them."""

from hans.codec import checksum


def read_varint(data, position):
    """The value, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 9]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, position + count + 1
    return 0, len(data)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def sealed(data):
    return data + checksum(data).to_bytes(4, "little")


def description(magic, fields):
    """`fields` are the version, the flags, the dtype and the shape."""
    return sealed(magic + fields[:2] + varint(len(fields[2:])) + fields[2:])


def split_description(data):
    """The fields of the description that `data` starts with, and what follows its checksum."""
    size, start = read_varint(data, 6)
    return data[4:6] + data[start : start + size], data[start + size + 4 :]


def resealed_frame(data):
    """For a frame of one segment, whose length is set to what is there."""
    fields, rest = split_description(data)
    entry = read_varint(rest, 0)[1]
    end = entry + (12 if fields[1:2] and fields[1] & 2 else 8)
    segment = rest[end + 4 :]
    directory = rest[:entry] + len(segment).to_bytes(4, "little") + rest[entry + 4 : end]
    return sealed(description(data[:4], fields) + directory) + segment
