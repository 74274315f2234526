"""Prints a digest of every kind of output, after checking its round trip. Machines must agree on them all."""

import hashlib

import numpy as np

import hans
from hans.codec import simd as instruction_sets
from tests.codec.samples import samples
from tests.helpers import LEVELS, assert_same, round_trip


def digests():
    for shape in [(512, 320), (131, 98), (40, 50)]:
        for name, x, base in samples(*shape):
            for level in LEVELS:
                yield f"{name} {shape} {level}", round_trip(x, level=level, base=base)
            if x.size >= 32768 and str(x.dtype) in ("bfloat16", "float16", "float32"):
                outputs = hans.encode(x)
                assert_same(hans.decode(*outputs[1:]), x)
                yield f"{name} {shape} encode", b"".join(map(np.ndarray.tobytes, outputs))


if __name__ == "__main__":
    assert instruction_sets.current() != "portable", "the vector path is not in use"
    for label, data in digests():
        print(hashlib.sha256(data).hexdigest()[:16], label)
