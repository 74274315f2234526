"""Files, prefetching, and what is left after a failure."""

import errno
import os
import threading

import pytest
import torch
from torch import nn

import hans
from hans.integrations.torch import compress_activations
from hans.integrations.torch.activations import coder, offload_file
from tests.integrations.activations.steps import CASES, assert_same_bits, compare, save, step


def test_offload_moves_the_mantissa_or_everything(tmp_path):
    x = torch.randn(1 << 18).bfloat16()
    for offload_all in (False, True):
        with compress_activations(tmp_path / "new" / "folder", offload_all=offload_all) as stats:
            loss = save(x)
        (file,) = (tmp_path / "new" / "folder").iterdir()
        assert stats.offloaded_bytes == file.stat().st_size
        if offload_all:
            assert stats.resident_bytes == 0
        else:
            assert stats.offloaded_bytes == x.numel()
            assert 0.15 * x.nbytes < stats.resident_bytes < 0.2 * x.nbytes
        loss.backward()
        assert not file.exists()


def test_what_overflows_fixed_goes_to_the_file(tmp_path):
    x, seen = torch.randn(1 << 18).half(), []
    with compress_activations(tmp_path) as stats:
        loss = save(x, seen=seen)
    loss.backward()
    assert stats.resident_bytes <= x.nbytes // 4
    assert stats.offloaded_bytes > x.numel()
    assert_same_bits(seen, [x])


def test_the_backward_pass_prefetches(tmp_path, monkeypatch):
    with compress_activations(tmp_path):
        first = torch.randn(65536, requires_grad=True) * 2
        middle = first.sin()
        loss = middle.sin().sum()
    restored, decode = threading.Semaphore(0), coder.Coder.decode
    monkeypatch.setattr(coder.Coder, "decode", lambda *given: (decode(*given), restored.release())[0])
    counts = []  # taken before the first sine's backward asks for its input
    middle.register_hook(lambda _: counts.append(sum(restored.acquire(timeout=20) for _ in range(2))))
    loss.backward()
    assert counts == [2]
    assert not restored.acquire(blocking=False)


def test_an_exception_removes_the_files_and_the_hooks(tmp_path):
    model, x = CASES["float32"]()
    kept = []

    def fail():
        with compress_activations(tmp_path):
            kept.append(model(x).sum())
            raise KeyError("mid-step")

    with pytest.raises(KeyError, match="mid-step"):
        fail()
    assert not list(tmp_path.iterdir())
    with pytest.raises(hans.HansError, match="were removed"):
        kept[0].backward()
    assert not nn.modules.module._global_forward_pre_hooks
    assert not nn.modules.module._global_forward_hooks
    compare(lambda context: step(model, x, context), lambda: compress_activations(tmp_path))


def test_a_full_disk_is_reported(tmp_path, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(offload_file.tempfile, "mkstemp", full)
    with pytest.raises(OSError, match="No space"):
        step(*CASES["float32"](), compress_activations(tmp_path))


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:999] + b"oops" + data[1003:]])
def test_a_damaged_file_is_an_error(tmp_path, damage):
    with compress_activations(tmp_path):
        loss = save(torch.randn(65536))
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(hans.CorruptDataError):
        loss.backward()


@pytest.mark.parametrize("options", [{"offload": 3}, {"offload_all": True}, {"threads": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(hans.ParameterError, match=next(iter(options))), compress_activations(**options):
        pytest.fail("the block ran")
