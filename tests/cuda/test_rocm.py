"""ROCm's torch calls its tensors "cuda" too. They must reach the CPU's codec, and never NVIDIA's driver."""

import numpy as np
import pytest
import torch

import hans
from hans.integrations.torch import compress_activations
from tests.codec.samples import bell
from tests.cuda.test_activations import gradient_of, step
from tests.helpers import BF16, assert_same

X = bell((128, 256)).astype(BF16)


@pytest.fixture(autouse=True)
def _as_rocm(emulator, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.1.0")
    monkeypatch.setattr("hans.cuda.driver.checked", lambda call, *_: pytest.fail(f"{call} was called"))


def test_encode_and_decode(pt, torch_operators, tmp_path):
    found, expected = hans.encode(pt.to_gpu(X)), hans.encode(X)
    assert [pt.to_host(buffer).tobytes() for buffer in found] == [buffer.tobytes() for buffer in expected]
    assert hans.bytes_used(found[2]) == hans.bytes_used(expected[2])
    assert_same(pt.to_host(hans.decode(*found[1:], found[0])), X)
    assert_same(pt.to_host(hans.decode(*expected[1:], framework="pt", device="cuda")), X)
    assert_same(hans.decode(*found[1:], framework="np", device="cpu"), X)

    pdf, fixed = pt.to_gpu(np.zeros(256, np.int32)), pt.to_gpu(np.full(4 * X.size, 7, np.uint8))[::2]
    given = pdf, tmp_path / "mantissa", fixed, np.empty(0, np.uint8)
    filled = hans.encode(pt.to_gpu(X), out=given)
    assert [ours is theirs for ours, theirs in zip(filled, given, strict=True)] == [True, False, True, True]
    assert pt.bytes_of(pdf) == expected[0].tobytes()
    out = pt.to_gpu(np.zeros_like(X.T)).T
    assert hans.decode(*given[1:], out=out) is out
    assert_same(pt.to_host(out), X)


def test_memory_that_is_shared_on_the_gpu_is_refused(pt, torch_operators):
    room = pt.to_gpu(np.zeros(X.size, np.uint8))
    with pytest.raises(hans.ParameterError, match="shares memory"):
        hans.encode(pt.to_gpu(X), out=(None, room, room, None))


def test_frames(pt, torch_operators):
    base, out = np.roll(X, 1), pt.to_gpu(np.zeros_like(X))
    assert_same(pt.to_host(hans.decompress(hans.compress(X), framework="pt", device=0)), X)
    assert pt.bytes_of(hans.decompress(hans.compress(b"raw"), framework="pt", device="cuda")) == b"raw"
    assert hans.decompress(hans.compress(X, base=base), out=out, base=pt.to_gpu(base)) is out
    assert_same(pt.to_host(out), X)


def test_files(pt, torch_operators, tmp_path):
    hans.save_file({"x": pt.to_gpu(X)}, tmp_path / "m.hans")
    assert_same(pt.to_host(hans.load_file(tmp_path / "m.hans", "pt", device="cuda")["x"]), X)
    with hans.safe_open(tmp_path / "m.hans", "pt", device=0) as file:
        assert_same(pt.to_host(file.get_slice("x")[3:9]), X[3:9])


@pytest.mark.parametrize("offload", [None, "host", "folder"])
def test_activations(offload, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with compress_activations(offload) as stats:
        x, loss = step(torch.bfloat16)
    assert len(list(tmp_path.glob("folder/*"))) == 2 * (offload == "folder")
    assert torch.equal(gradient_of(x, loss), gradient_of(*step(torch.bfloat16)))
    assert stats.resident_bytes == 0 < stats.offloaded_bytes < 0.8 * stats.original_bytes
