"""Deltas whose index names their base, by its path and by a Hub commit.

Run as a module, this adds any that are missing from v1.1/named_bases.
"""

from pathlib import Path

import numpy as np

import hans
from hans.files.container.base import open_base
from hans.files.container.base_hint import BaseHint

FOLDER = Path(__file__).parents[1] / "v1.1/named_bases"
BASE = FOLDER / "earlier.safetensors.hans"
HINTS = {
    "by-path.hans": ("earlier.safetensors.hans", None),
    "by-commit.hans": ("owner/name", "0123456789abcdef0123456789abcdef01234567"),
}


def weights(step):
    counts = np.arange(512, dtype="<u4")
    return (0x3C000000 + counts * counts * 7919 % (1 << 24) + step * (counts % 5)).view("<f4").reshape(16, 32)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not BASE.exists():
        hans.save_file({"w": weights(0)}, BASE)
    for label, (name, commit) in HINTS.items():
        if not (FOLDER / label).exists():
            with open_base(BASE, 1, BaseHint(name, commit) if commit else None) as base:
                hans.save_file({"w": weights(1)}, FOLDER / label, base=base)
