"""The size of one seeded input for each recipe, so that a lost heuristic is noticed.

After a deliberate change to the encoder: python -m tests.codec.test_pinned_sizes
"""

import json
from pathlib import Path

import hans
from tests.codec.samples import samples
from tests.helpers import LEVELS

PINS = Path(__file__).with_name("pinned_sizes.json")
ZSTD_MAGIC = bytes.fromhex("28b52ffd")


def results():
    for shape in [(512, 320), (131, 98), (16, 32)]:
        for name, x, base in samples(*shape):
            for level in LEVELS:
                yield f"{name} {shape} {level}", hans.compress(x, level=level, base=base)
            if x.size >= 32768 and str(x.dtype) in ("bfloat16", "float16", "float32"):
                yield f"{name} {shape} encode", b"".join(part.tobytes() for part in hans.encode(x)[1:])


def test_sizes_are_as_pinned():
    pinned, found = json.loads(PINS.read_text()), dict(results())
    assert found.keys() == pinned.keys()
    # zstd's own output differs a little between its versions.
    slack = {label: 8 + pinned[label] // 20 if ZSTD_MAGIC in blob else 0 for label, blob in found.items()}
    sizes = {label: len(blob) for label, blob in found.items()}
    assert {k: (pinned[k], size) for k, size in sizes.items() if abs(size - pinned[k]) > slack[k]} == {}


if __name__ == "__main__":
    PINS.write_text(json.dumps({label: len(blob) for label, blob in results()}, indent=0) + "\n")
