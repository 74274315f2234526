"""A call waits for the stream once."""

import numpy as np
import pytest

import hans
from hans.cuda import frames
from tests.codec.samples import bell
from tests.cuda.arrays import pinned
from tests.helpers import BF16, assert_same

X = bell((3, 64, 256)).astype(BF16)  # by their size, its mantissa could be that of float32 too
PLACES = {
    "made": lambda pt, size, path: None,
    "device": lambda pt, size, path: pt.to_gpu(np.zeros(size, np.uint8)),
    "strided": lambda pt, size, path: pt.to_gpu(np.zeros(2 * size, np.uint8))[::2],
    "pinned": lambda pt, size, path: pinned(size),
    "pageable": lambda pt, size, path: np.zeros(size, np.uint8),
    "file": lambda pt, size, path: path,
}


@pytest.mark.parametrize("place", PLACES)
def test_encode_and_decode(pt, waits, place, tmp_path):
    x = np.tile(X, 2)
    sizes = x.size, 4096, hans.encode_bound(x.size)
    out = [PLACES[place](pt, size, tmp_path / str(size)) for size in sizes]
    with waits(1):
        pdf, *buffers = hans.encode(pt.to_gpu(x), out=(None, *out))
    with waits(1):
        restored = hans.decode(*buffers, pdf, framework="pt", device="cuda")
    assert_same(pt.to_host(restored), x)


def test_a_pdf_and_a_result_in_host_memory(pt, waits):
    pdf = np.zeros(256, np.int32)
    for statistic in (True, False):
        with waits(1):
            buffers = hans.encode(pt.to_gpu(X), statistic, pdf=pdf)[1:]
    for options in ({"device": "cpu", "framework": "np"}, {"out": np.zeros_like(X)}):
        with waits(1):
            assert_same(hans.decode(*buffers, **options), X)
    with waits(1):
        assert hans.bytes_used(buffers[1]) == hans.bytes_used(hans.encode(X)[2])


@pytest.mark.parametrize("level", ["fastest", "fast"])
@pytest.mark.parametrize(
    "x", [X, np.arange(9000), np.resize(X[0, 0], 40000)], ids=["floats", "filter", "zstd"]
)
def test_compress_and_decompress(pt, waits, x, level):
    with waits(1):
        blob = bytearray(hans.compress(pt.to_gpu(x), level=level))
    with waits(1):
        restored = hans.decompress(blob, framework="pt", device="cuda")
    blob.clear()  # nothing refers to it any more
    assert_same(pt.to_host(restored), x)


@pytest.mark.parametrize(("batch", "launches"), [(frames.MAX_BATCH, 1), (4 * 40000, 3)])
def test_a_files_tensors_share_launches(pt, emulator, waits, tmp_path, monkeypatch, batch, launches):
    monkeypatch.setattr(frames, "MAX_BATCH", batch)
    model = {f"w{i:02}": bell(20000, i).astype(BF16) for i in range(10)} | {"x": np.arange(9000)}
    hans.save_file(model, tmp_path / "m.hans", level="fastest")
    before = emulator.emulator_launches(b"decode_with_teams")
    with waits(1):
        loaded = hans.load_file(tmp_path / "m.hans", "pt", device="cuda")
    assert emulator.emulator_launches(b"decode_with_teams") - before == launches
    for name, x in model.items():
        assert_same(pt.to_host(loaded[name]), x)
