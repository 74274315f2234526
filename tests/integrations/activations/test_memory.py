"""What is freed, and when."""

import gc
import platform
import weakref

import pytest
import torch

from hans.integrations.torch.activations.work_buffers import MAX_RECYCLED, WorkBuffers
from tests.helpers import run_python
from tests.integrations.activations.steps import assert_same_bits, save


def test_the_original_is_freed(compressing):
    with compressing():
        x = torch.randn(256, 256, requires_grad=True) * 2
        storage = weakref.ref(x.untyped_storage())
        loss = x.sin().sum()
        del x
    assert storage() is None
    loss.backward()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads /proc, and concerns glibc's heap")
@pytest.mark.parametrize(("size", "layers", "offloads"), [(1 << 18, 120, True), (1 << 15, 960, False)])
def test_the_process_shrinks_by_most_of_the_bytes_saved(size, layers, offloads, tmp_path):
    code = f"""
        import mmap, torch
        from hans.integrations.torch import compress_activations

        def resident():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * mmap.PAGESIZE

        def forward(layers):
            x = torch.randn({size}, requires_grad=True)
            with compress_activations({str(tmp_path) if offloads else None!r}) as stats:
                for _ in range(layers):
                    x = (3 * x).bfloat16().float().sin()
            return x, stats

        torch.empty(8 << 20, dtype=torch.uint8)  # from now on, malloc serves the tensors from its heap
        forward(2)
        before = resident()
        graph, stats = forward({layers})
        print(resident() - before, stats.original_bytes, stats.resident_bytes)
    """
    growth, original, resident = map(int, run_python(code).split())
    assert original - growth > 0.75 * (original - resident) > 0


def test_a_graph_that_is_never_run_is_freed_without_the_collector(compressing, tmp_path):
    gc.disable()
    try:
        with compressing():
            small, large = (torch.randn(size, requires_grad=True).exp() for size in (8, 65536))
        storage = weakref.ref(small.untyped_storage())
        del small, large
        assert storage() is None
        assert not list(tmp_path.iterdir())
    finally:
        gc.enable()


def test_restored_tensors_that_are_kept_are_not_overwritten(compressing):
    expected, seen = [torch.randn(65536) for _ in range(12)], []
    with compressing():
        losses = [save(x.clone(), seen=seen) for x in expected]
    storages = []
    for loss in losses:
        loss.backward()
        storages.append(seen.pop().untyped_storage())
    assert_same_bits([torch.empty(0).set_(storage) for storage in storages], expected)
    assert all(storage.data_ptr() % 64 == 0 for storage in storages)  # kernels may round by alignment


def test_a_work_buffer_is_used_again_once_its_last_view_is_gone():
    buffers = WorkBuffers()
    tensor = torch.from_numpy(buffers.borrow(65536)[64:])
    address = tensor.data_ptr() - 64
    other = buffers.borrow(65536)
    assert other.ctypes.data != address
    del tensor
    assert buffers.borrow(4096).ctypes.data == address


@pytest.mark.parametrize("prepare", [torch.clone, torch.relu], ids=["operator", "frame"])
def test_a_storage_too_large_for_the_work_buffers(compressing, prepare):
    x, seen = prepare(torch.randn(MAX_RECYCLED // 4 + 64)), []
    with compressing() as stats:
        loss = save(x, seen=seen)
    loss.backward()
    assert stats.resident_bytes < stats.original_bytes
    assert_same_bits(seen, [x])


def test_a_storage_that_the_caller_holds_is_not_touched(compressing):
    expected = torch.randn(65536)
    x = expected.clone()
    storage = x.untyped_storage()
    with compressing():
        loss = save(x)
        del x
    loss.backward()
    assert_same_bits([torch.empty(0).set_(storage)], [expected])
