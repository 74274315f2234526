"""Frames of the ml_dtypes types that have no code. Those in v1.1/ml_dtypes were written by the first release.

Run as a module, this adds any that are missing.
"""

from pathlib import Path

import ml_dtypes
import numpy as np

import hans

FOLDER = Path(__file__).parents[1] / "v1.1/ml_dtypes"
ITEMSIZES = {"int1": 1, "uint1": 1, "float8_e5m3fnu": 1, "complex32": 4, "bcomplex32": 4}
SHAPE = (8, 32)


def content(name):
    return bytes(i * i % 251 for i in range(256 * ITEMSIZES[name]))


def forms(name):
    """The type by itself, big-endian, and as a field."""
    dtype = np.dtype(getattr(ml_dtypes, name))
    return {name: dtype, f"{name}-big": dtype.newbyteorder(">"), f"{name}-field": np.dtype([("a", dtype)])}


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in ITEMSIZES:
        for label, dtype in forms(name).items():
            if not (path := FOLDER / f"{label}.frame").exists():
                path.write_bytes(hans.compress(np.frombuffer(content(name), dtype).reshape(SHAPE)))
