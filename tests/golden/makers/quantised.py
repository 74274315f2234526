"""One GGUF file with a tensor of each type, stored in three ways, in v1.1/quantised.

Run as a module, with the path of llama.cpp's libggml-base, this writes them if they are missing.
"""

import ctypes
import io
import sys
from pathlib import Path

import numpy as np

import hans
from hans.files.container import records
from hans.files.container.quantised._fields import TYPES
from tests.codec.samples import bell
from tests.files import forged
from tests.files.quantised_samples import FLOATS, KINDS, awkward_weights, blocks_entry, gguf_file
from tests.golden.catalog import sha256
from tests.helpers import BF16

FOLDER = Path(__file__).parents[1] / "v1.1/quantised"
BASES = {"alone.hans": None, "from-floats.hans": "floats.hans", "from-blocks.hans": "blocks.hans"}
SHA256 = "cae92fcf65f5f8e21f799504bdcac8bf09cd4171c301a62a964a99b66367a310"
ROWS = 8


def floats_for(number):
    """Each float type holds the same values, but for the last row."""
    label = list(FLOATS)[number % 3]
    x = bell((ROWS, 256)).astype(np.float16).astype(BF16).astype(FLOATS[label])
    x[-1] = awkward_weights(label, 8)[[1, 3, 5], :].reshape(3, 8, 32)[np.arange(8) % 3, np.arange(8)].ravel()
    return label, x


def quantised(ggml, label, x):
    number, values, size = TYPES[label]
    x = np.clip(np.nan_to_num(x.astype(np.float32)), -100, 100)  # its searches abort on the rest
    blocks = np.zeros((ROWS, 256 // values * size), np.uint8)
    ggml.ggml_quantize_chunk(number, x.ctypes, blocks.ctypes, *map(ctypes.c_int64, (0, ROWS, 256)), None)
    return label, blocks


def assembled(tensors, base):
    """hans would keep some of these small tensors as frames."""
    original = gguf_file(tensors)
    entries, listed, position = [], [], 0
    for name, (label, blocks) in tensors.items():
        if (start := original.index(blocks.tobytes(), position)) > position:
            entries.append(forged.frame_entry(original[position:start]))
        entries.append(blocks_entry(label, blocks, *base.get(name, ()), name=name))
        listed.append([name, "uint8", blocks.shape, start, None, [label, [ROWS, 256]]])
        position = start + blocks.nbytes
    assert position == len(original)
    flags = records.HAS_BLOCKS | records.HAS_BASE * bool(base)
    return forged.container(entries, flags, format="GGUF", tensors=listed)


if __name__ == "__main__" and not FOLDER.exists():
    library = ctypes.CDLL(sys.argv[1])
    floats = {label: floats_for(number) for number, label in enumerate(KINDS)}
    tensors = {label: quantised(library, label, x) for label, (_, x) in floats.items()}
    others = {label: quantised(library, KINDS[n - 5], floats[label][1]) for n, label in enumerate(KINDS)}
    FOLDER.mkdir()
    for (name, base_name), base in zip(BASES.items(), ({}, floats, others), strict=True):
        (FOLDER / name).write_bytes(assembled(tensors, base))
        if base_name:
            hans.compress_file(io.BytesIO(gguf_file(base)), FOLDER / base_name, level="fast")
    print(sha256(gguf_file(tensors)))
