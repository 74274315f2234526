"""Frames that use tiers, in v1.1/tiers. Each is named with the start of its content's SHA-256.

Run as a module, this adds any that are missing.
"""

from pathlib import Path

import hans
from tests.codec.samples import bell, samples
from tests.golden.assembly import frame, tiers_stream
from tests.golden.catalog import sha256

FOLDER = Path(__file__).parents[1] / "v1.1/tiers"
WRITTEN = ["bfloat16 outliers", "float16", "widened bfloat16", "float8 e4m3", "after ReLU", "int8"]
WIDTHS = [(1,), (2, 2, 3), (4, 4), (1, 1, 1, 1), (3, 2), (2,), (1, 4, 3, 2), (1, 2, 3)]  # by low bits


def of_bytes(x, low_bits, widths, flags=4):
    return frame(x, [bytes([2, 0]) + tiers_stream(x, low_bits, widths)], flags=flags)


def frames():
    for name, x, _ in samples(110, 90):
        if name in WRITTEN:
            yield name.replace(" ", "-"), x, hans.compress(x, level="fastest")
    for low_bits, widths in enumerate(WIDTHS):
        x = (bell(1300 + low_bits) * 100 * 2**low_bits % 256).astype("u1")
        yield f"assembled-{low_bits}", x, of_bytes(x, low_bits, widths)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, x, blob in frames():
        if not (path := FOLDER / f"{name}.{sha256(x.tobytes())[:16]}.frame").exists():
            path.write_bytes(blob)
