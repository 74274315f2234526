"""Prints a digest of every kind of output, after checking its round trip. Machines must agree on them all."""

import hashlib
import io
from pathlib import Path

import numpy as np

import hans
from hans.codec import simd as instruction_sets
from tests.codec.samples import samples
from tests.files.quantised_samples import blocks_entry, pairings
from tests.helpers import LEVELS, assert_same, round_trip

QUANTISED = Path(__file__).parents[1] / "golden/v1.1/quantised"


def digests():
    for shape in [(512, 320), (131, 98), (40, 50)]:
        for name, x, base in samples(*shape):
            for level in LEVELS:
                yield f"{name} {shape} {level}", round_trip(x, level=level, base=base)
            if x.size >= 32768 and str(x.dtype) in ("bfloat16", "float16", "float32"):
                outputs = hans.encode(x)
                assert_same(hans.decode(*outputs[1:]), x)
                yield f"{name} {shape} encode", b"".join(map(np.ndarray.tobytes, outputs))
    for label, blocks, weights_label, weights in pairings(24):
        yield f"{label} from {weights_label}", blocks_entry(label, blocks, weights_label, weights)[-1]
    for name, base in [("alone", None), ("from-floats", "floats"), ("from-blocks", "blocks")]:
        path, base = (each and QUANTISED / f"{each}.hans" for each in (name, base))
        hans.decompress_file(path, restored := io.BytesIO(), base=base)
        yield f"quantised {name}", restored.getvalue()


if __name__ == "__main__":
    assert instruction_sets.current() != "portable", "the vector path is not in use"
    for label, data in digests():
        print(hashlib.sha256(data).hexdigest()[:16], label)
