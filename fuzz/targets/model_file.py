"""safetensors, GGUF and npy. Parts: a header, and what follows it."""

import io
import json
import struct

import numpy as np

from fuzz import parts
from fuzz.checks import check_model_file
from tests.codec.samples import bell

AS_NPY, SMALL, THROUGH_PIPE = 2, 4, 8


def run(data):
    options, (header, body, *_) = parts.split(data, 2)
    if options & parts.AS_IT_IS:
        file = data[1:]
    elif options & AS_NPY:
        file = b"\x93NUMPY\x03\x00" + struct.pack("<I", len(header)) + header + body
    else:
        file = struct.pack("<Q", len(header)) + header + body
    check_model_file(file, "small" if options & SMALL else "fast", options & THROUGH_PIPE)


def seeds():
    for extra in (0, SMALL, THROUGH_PIPE):
        yield parts.join(extra, *safetensors_parts())
        for version, order in ((1, "<"), (3, "<"), (3, ">")):
            yield parts.join(extra | parts.AS_IT_IS, gguf_file(version, order))
    yield parts.join(parts.AS_IT_IS, b"version https://git-lfs.github.com/spec/v1\n")
    for array in arrays():
        np.save(file := io.BytesIO(), array)
        yield parts.join(parts.AS_IT_IS, file.getvalue())
        yield parts.join(AS_NPY, *file.getvalue()[10:].split(b"\n", 1))


def arrays():
    x = bell((10, 16))
    nested = np.dtype([("a", "i1"), (("title", "b"), [("c", ">f2", (2, 3)), ("d", "U2")])], align=True)
    return [
        x,
        np.asfortranarray(x.astype(">f2")),
        np.zeros(20, nested),
        np.arange(40).astype("M8[s]"),
        x[0, 0],
    ]


def safetensors_parts():
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, dtype, shape, data in [
        ("w", "F16", [10, 16], bell(160).astype("f2").tobytes()),
        ("tied", "F16", [160], bell(160).astype("f2").tobytes()),
        ("pairs", "F4", [2, 4], b"abcd"),
        ("six", "F6_E2M3", [4], b"abc"),
        ("newer", "F3", [8], b"abc"),
        ("empty", "I64", [3, 0], b""),
    ]:
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(body), len(body) + len(data)]}
        body += data
    return json.dumps(header).encode(), body


def gguf_file(version, order):
    def pack(codes, *values):
        return struct.pack(order + codes.replace("n", "I" if version == 1 else "Q"), *values)

    def string(text):
        return pack("n", len(text)) + text

    header = b"".join(
        [
            b"GGUF" + pack("Inn", version, 3, 3),
            string(b"general.alignment") + pack("II", 4, 16),
            string(b"tokens") + pack("IIn", 9, 8, 2) + string(b"<s>") + string(b"a"),
            string(b"nested") + pack("IInInhh", 9, 9, 1, 3, 2, 7, 8),
            string(b"w") + pack("InnIQ", 2, 16, 8, 1, 0),
            string(b"quantised") + pack("InnIQ", 2, 32, 8, 8, 256),
            string(b"newer") + pack("InIQ", 1, 64, 99, 528),
        ]
    )
    return header + bytes(-len(header) % 16) + bell(280).astype("f2").tobytes()
