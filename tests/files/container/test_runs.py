"""Many small records, which are coded and decoded in runs."""

import io
import itertools
import json

import numpy as np
import pytest
import safetensors.numpy

import hans
from hans.codec import LEVELS
from hans.core.dtypes import UINT8
from hans.files.container import records
from hans.files.container.pieces import Plan
from hans.files.formats._tensor import Tensor
from hans.files.formats.contents import Contents
from hans.files.io.sources import open_source
from tests.files.helpers import Pipe, packed, unpacked


def mixed(seed=0):
    """Empty, tiny, short, long and repeated tensors side by side, over several runs."""
    rng = np.random.default_rng(seed)
    sizes = [*np.random.default_rng(9).choice([0, 3, 64, 256, 1500], 900), 600_000]
    tensors = {f'{i}"é': rng.normal(0, 0.02, size).astype(np.float32) for i, size in enumerate(sizes)}
    return tensors | {f"{name} again": tensors[name] for name in list(tensors)[::50]}


def as_bytes(tensors):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in tensors.items()}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("has_base", [False, True])
def test_every_way_of_reading_gives_the_tensors(level, has_base, tmp_path):
    tensors, base = mixed(), tmp_path / "base" if has_base else None
    if base:  # every third tensor has no base
        safetensors.numpy.save_file({k: x * 2 for i, (k, x) in enumerate(tensors.items()) if i % 3}, base)
    files = [io.BytesIO(), io.BytesIO()]
    for threads, file in enumerate(files, 1):
        hans.save_file(tensors, file, {"a": "é"}, level=level, base=base, threads=threads)
    container = files[0].getvalue()
    assert container == files[1].getvalue()
    original = unpacked(container, base=base)
    hans.decompress_file(Pipe(container), piped := io.BytesIO(), base=base)
    assert piped.getvalue() == original
    assert as_bytes(safetensors.numpy.load(original)) == as_bytes(tensors)
    assert as_bytes(hans.load_file(io.BytesIO(container), base=base, threads=2)) == as_bytes(tensors)
    assert packed(original, level=level, base=base) == container


def test_loading_ignores_damage_to_a_record_between_tensors():
    x = np.arange(300, dtype=np.float32)
    header = {
        name: {"dtype": "F32", "shape": [300], "data_offsets": [start, start + 1200]}
        for name, start in (("a", 0), ("b", 1300))
    }
    text, gap = json.dumps(header).encode(), np.random.default_rng(0).bytes(100)
    container = bytearray(packed(len(text).to_bytes(8, "little") + text + x.tobytes() + gap + (-x).tobytes()))
    at = container.index(gap)
    container[at - 50 : at + 100] = bytes(150)
    assert as_bytes(hans.load_file(io.BytesIO(container))) == as_bytes({"a": x, "b": -x})


def test_a_claimed_size_is_cut_into_pieces_only_as_they_are_needed():
    block = Tensor("huge", UINT8, (2**60,), 0)
    plan = Plan(open_source(io.BytesIO()), Contents("any", [block], [block]), None, "")
    assert [piece.size for piece in itertools.islice(plan, 2)] == [records.MAX_PIECE] * 2
