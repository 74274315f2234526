"""The emulator fails where a GPU would."""

import ctypes
import faulthandler
import os

import numpy as np
import pytest
import torch

import hans
from tests.codec.samples import bell

TOUCHED = "host code touched device memory"


def last_words(mistake):
    """Of a child that makes the mistake. The sanitizer's stack trace takes seconds, so it is not awaited."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        os.dup2(writing, 2)
        faulthandler.disable()
        try:
            mistake()
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as errors:
        words = next((line for line in errors if line.strip("=\n")), "")
    os.kill(child, 9)
    os.waitpid(child, 0)
    return words


def host_view(tensor):
    return np.frombuffer((ctypes.c_uint8 * tensor.nbytes).from_address(tensor.data_ptr()), np.uint8)


MISTAKES = {
    "a read": lambda tensor: host_view(tensor)[-1],
    "a write": lambda tensor: host_view(tensor).fill(0),
    "a memcpy": lambda tensor: host_view(tensor).tobytes(),
    "the CPU's codec": lambda tensor: hans.compress(host_view(tensor), threads=1),
}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("mistake", MISTAKES)
def test_host_code_cannot_touch_device_memory(emulator, pt, mistake):
    def after_a_kernel():
        tensor = pt.to_gpu(bell(32768))
        pt.to_host(tensor)
        MISTAKES[mistake](tensor)

    assert TOUCHED in last_words(after_a_kernel)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "__asan_init"), reason="needs AddressSanitizer")
@pytest.mark.parametrize(("offset", "is_freed"), [(-1, False), (1001, False), (0, True)])
def test_the_device_cannot_leave_an_allocation(emulator, offset, is_freed):
    from tests.cuda.emulator.memory import DEVICE

    def copy_a_byte():
        address, byte = emulator.emulator_allocate(1001, DEVICE), np.zeros(1, np.uint8)
        emulator.emulator_copy(byte.ctypes.data, address + offset, 1, 1)
        if is_freed:
            emulator.emulator_free(address)
        emulator.emulator_synchronize(1)

    assert "ERROR: AddressSanitizer" in last_words(copy_a_byte)


def test_torchs_operators_keep_their_results_on_the_gpu(torch_operators):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(8, 8), torch.randn(3, 8)
    expected = layer(x).relu()
    (gradient,) = torch.autograd.grad(expected.sum(), layer.weight)
    found = layer.to("cuda")(x.to("cuda")).relu()
    found.sum().backward()
    made = (
        torch.zeros(3, device="cuda"),
        torch.tensor([1], device=0),
        found.T.contiguous(),
        found.cpu().cuda(),
    )
    assert all(tensor.is_cuda for tensor in (found, layer.weight, layer.weight.grad, *made))
    torch.testing.assert_close(found.cpu(), expected)
    torch.testing.assert_close(layer.weight.grad.to("cpu"), gradient)
    with pytest.raises(RuntimeError, match="cuda:0"):
        layer(x)
