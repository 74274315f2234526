"""A solid archive with each kind of loan, and a chain of two deltas.

Run as a module, this makes v1.1/solid if that is missing.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

import hans
from tests.files.quantised_samples import gguf_file

FOLDER = Path(__file__).parents[1] / "v1.1/solid"


def weights(step, shape=(8, 256)):
    """Exact in float32. Each step moves another fifth of them."""
    numbers = np.arange(np.prod(shape), dtype=np.int64)
    values = (numbers**3 * 7919 + numbers**2 * 104729) % 1_000_003 - 500_000
    for each in range(step):
        values += (numbers % 5 == each) * (numbers**2 % 1021)
    return (values / 2**24).astype("<f4").reshape(shape)


def quantised(x):
    """Q8_0, with one step for all blocks."""
    groups = np.round(x.reshape(-1, 32) * 2**12).astype(np.int8).view(np.uint8)
    steps = np.full((len(groups), 1), 2.0**-12, "<f2").view(np.uint8)
    return np.concatenate([steps, groups], axis=1).reshape(len(x), -1)


def files():
    table = (np.arange(17_000, dtype="<u4") ** 2 % 251 * 0x01010101).view("<i4")
    found = {
        f"step-{step}/model.safetensors": safetensors.numpy.save({"w": weights(step)}) for step in range(5)
    }
    found["half.safetensors"] = safetensors.numpy.save({"v": weights(2).astype("<f2"), "table": table})
    np.save(file := io.BytesIO(), table)
    return found | {
        "table.npy": file.getvalue(),
        "q8.gguf": gguf_file({"w": ("Q8_0", quantised(weights(2)))}),
    }


if __name__ == "__main__" and not FOLDER.exists():
    with tempfile.TemporaryDirectory() as room:
        for name, data in files().items():
            Path(room, name).parent.mkdir(exist_ok=True)
            Path(room, name).write_bytes(data)
        hans.compress_file(room, FOLDER, solid=True)
