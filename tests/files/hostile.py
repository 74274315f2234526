"""Files that are past a limit, or claim more than they hold. benchmarks/limits.py times their refusal."""

import io
import struct
import zipfile

import zstandard

from hans.core import limits
from tests.files import forged

TENSOR = b'"t":{"dtype":"U8","shape":[0],"data_offsets":[0,0]},'
TOO_MANY = limits.MAX_TENSORS + 1


def safetensors(header):
    return struct.pack("<Q", len(header)) + header


def gguf(tensors, fields, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, fields) + rest


def gguf_array(kind, length, rest=b""):
    return gguf(0, 1, struct.pack("<Q1sIIQ", 1, b"k", 9, kind, length) + rest)


def npy(descr, shape="(0,)"):
    header = f"{{'descr':{descr},'fortran_order':False,'shape':{shape}}}".encode()
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(header)) + header


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def pickled(opcodes):
    return zipped({"model/data.pkl": b"\x80\x02" + opcodes + b".", "model/data/0": b"1234"})


def torch_tensor(shape=b"K\x01\x85", key=b"U\x010"):
    storage = b"(U\x07storagectorch\nFloatStorage\n" + key + b"U\x03cpuK\x01tQ"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\x00" + shape + shape + b"tR"


def zip_directory(entries):
    directory = (b"PK\x01\x02" + bytes(42)) * entries
    return b"PK\x03\x04" + directory + struct.pack("<4s8xIIH", b"PK\x05\x06", len(directory), 4, 0)


def with_index(*repeated):
    """A container whose index is each text, so many times."""
    size = sum(len(text) * count for text, count in repeated)
    compressor = zstandard.ZstdCompressor(1).compressobj(size)
    pieces = (
        compressor.compress(text * min(count - done, 1 << 16))
        for text, count in repeated
        for done in range(0, count, 1 << 16)
    )
    return forged.container(index=b"".join(pieces) + compressor.flush())


def zstd_claim(size):
    """A Zstandard frame of one byte, that declares this many."""
    return b"\x28\xb5\x2f\xfd\xc0\x00" + struct.pack("<Q", size) + b"\x09\0\0{"


HEADER, TENSORS, RANK = "header is longer than", "more than 1000000 tensors", "more than 64 dimensions"
NESTING = "nested more than 200 deep"

# Each with the words of its refusal.
MODELS_PAST_A_LIMIT = {
    "safetensors header": (lambda: struct.pack("<Q", limits.MAX_HEADER + 1) + b'{"w"', HEADER),
    "safetensors tensors": (lambda: safetensors(b"{" + TENSOR * TOO_MANY), TENSORS),
    "safetensors rank": (lambda: safetensors(b'{"w":{"shape":[' + b"1," * 10**7), RANK),
    "safetensors nesting": (lambda: safetensors(b'{"w":' + b"[" * 10**7), NESTING),
    "GGUF header": (lambda: gguf_array(8, 2**40, bytes(limits.MAX_HEADER + 8)), HEADER),
    "GGUF string": (lambda: gguf(1, 0, struct.pack("<Q", 2**60)), HEADER),
    "GGUF tensors": (lambda: gguf(TOO_MANY, 0), TENSORS),
    "GGUF rank": (lambda: gguf(1, 0, struct.pack("<QI", 0, 65)), RANK),
    "GGUF fields": (lambda: gguf_array(9, limits.MAX_GGUF_FIELDS), "more than 65536 metadata fields"),
    "GGUF nesting": (lambda: gguf_array(9, 1, struct.pack("<IQ", 9, 1) * 5000), NESTING),
    "npy header": (lambda: npy("'<f4'" + " " * limits.MAX_NPY_HEADER), HEADER),
    "npy rank": (lambda: npy("'<f4'", (1,) * 65), RANK),
    "npy nesting": (lambda: npy("[" * 10**5), NESTING),
    "npy dtype": (lambda: npy("[('a'," * 33 + "'<f4'" + ")]" * 33), "nested more than 32 deep"),
    "zip members": (lambda: zip_directory(TOO_MANY), TENSORS),
    "pickle opcodes": (lambda: pickled(b"]" * limits.MAX_PICKLE_OPCODES), "more than 5000000 opcodes"),
    "pickle rank": (lambda: pickled(torch_tensor(b"(" + b"K\x01" * 65 + b"t")), RANK),
    "pickle nesting": (lambda: pickled(torch_tensor() + b"\x85" * 10**4), NESTING),
    "pickle sharing": (lambda: pickled(torch_tensor() + b"2\x86" * 100), "shared along too many paths"),
}
CONTAINERS_PAST_A_LIMIT = {
    "index size": (lambda: forged.container(index=zstd_claim(2**40)), "more than 268435456 bytes"),
    "index tensors": (lambda: with_index((b'{"tensors":[', 1), (b"[],", 80_000_000)), TENSORS),
    "index rank": (lambda: with_index((b'{"tensors":[["w","int8",[', 1), (b"1,", 10**8)), RANK),
    "index nesting": (lambda: with_index((b"[", 10**8)), NESTING),
}
