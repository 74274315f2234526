"""A chain of two deltas, whose notes cast from and to each type, turn axes round, and name tied tensors.

Run as a module, this adds any that are missing from v1.1/long_notes.
"""

from pathlib import Path

import ml_dtypes
import numpy as np

import hans
from tests.reference.cast import TYPES, cast

FOLDER = Path(__file__).parents[1] / "v1.1/long_notes"
CHAIN = [FOLDER / f"step-{step}.hans" for step in range(3)]
SPECIALS = np.array(
    [0, 1 << 31, 1, 0x33000000, 0x33000001, 0x3F808000, 0x3F818000, 0x7F7FFFFF, 0xFF800000, 0xFFA00001], "<u4"
)


def as_type(values, name):
    data = cast(values.tobytes(), values.dtype.name, name)
    return np.frombuffer(data, getattr(ml_dtypes, name, name)).reshape(values.shape)


def weights(seed):
    counts = np.arange(seed, seed + 256, dtype="<u4")
    words = 0x37000000 + counts * counts * 791903 % (13 << 24) + (counts % 2 << 31)
    words[: len(SPECIALS)] = SPECIALS
    return words.view("<f4").reshape(16, 16)


def model(step):
    """At each step, each tensor takes the next type."""
    names, tensors = list(TYPES), {}
    for number in range(len(names)):
        values = weights(number)
        for each in range(step + 1):
            values = as_type(values, names[(number + each) % len(names)])
        tensors[f"w{number}"] = values
    tensors["turned"], tensors["tied"] = weights(10), weights(20)
    return tensors | ({"also tied": tensors["tied"]} if step else {})


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    # What a program had in memory, of which the first file is another form.
    live = model(0) | {"turned": np.asfortranarray(weights(10)), "also tied": weights(20)}
    for step, base in enumerate([None, live, CHAIN[:2]]):
        if not CHAIN[step].exists():
            hans.save_file(model(step), CHAIN[step], base=base)
