"""A patch whose frames use every feature of the changes model, in v1.1/patches, with its base and its result.

Run as a module, this writes them if they are missing.
"""

from pathlib import Path

import numpy as np

import hans
from tests.codec.samples import bell, chance, stepped
from tests.helpers import BF16

FOLDER = Path(__file__).parents[1] / "v1.1/patches"


def pairs():
    """Yields (name, tensor, base)."""
    new, old = stepped((40, 100), 1e-5)
    yield "matrix", new, old
    yield "tied", new, old
    yield "widened", new[:8].astype(np.float32), old[:8].astype(np.float32)
    old = (bell(900, 1) * 1024).astype(np.int8)
    yield "quantised", old - chance(900, 2).astype(np.int8), old
    old = bell(50, 2).astype(BF16)
    yield "frozen", old, old
    yield "replaced", bell(50, 3).astype(BF16), old
    yield "steps", np.array(8), np.array(7)
    yield "empty", np.zeros((0, 3), np.float32), np.zeros((0, 3), np.float32)


if __name__ == "__main__" and not FOLDER.exists():
    FOLDER.mkdir()
    listed = list(pairs())
    result, base = ({name: pair[side] for name, *pair in listed} for side in (0, 1))
    hans.save_file(base, FOLDER / "base.safetensors.hans")
    hans.save_file(result, FOLDER / "result.safetensors.hans")
    (FOLDER / "step.patch").write_bytes(hans.make_patch(result, base))
