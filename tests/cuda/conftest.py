"""These tests run on a GPU, or under tests/platforms/emulated.sh. Elsewhere they are skipped."""

import contextlib
import os
import sys

import pytest

import hans
from hans.cuda.opening import open_gpu
from tests.cuda.arrays import CuPyArrays, TorchArrays

IS_EMULATED = "HANS_TEST_EMULATED" in os.environ

if IS_EMULATED:
    from hans.cuda import driver
    from tests.cuda.emulator import as_cupy, as_torch

    as_torch.install()
    sys.modules["cupy"] = as_cupy
    # The emulator runs its own build of the kernels. tests/api/test_without_a_gpu.py gives them to NVRTC.
    driver.compile_kernels = lambda architecture: b"\x7fELF"


@pytest.fixture(scope="session", autouse=True)
def _needs_a_gpu():
    from hans.cuda.driver import device_count

    try:
        device_count()
    except hans.DeviceError as error:
        if IS_EMULATED or "HANS_TEST_GPU" in os.environ:
            raise
        pytest.skip(str(error))


@pytest.fixture
def pt():
    return TorchArrays()


@pytest.fixture(params=[TorchArrays, CuPyArrays], ids=["torch", "cupy"])
def arrays(request):
    return request.param()


@pytest.fixture
def emulator():
    if not IS_EMULATED:
        pytest.skip("needs the emulator's own hooks")
    from tests.cuda.emulator import memory

    return memory.driver


@pytest.fixture
def waits(emulator):
    """`with waits(n):` requires that the host waits for a stream just so often."""
    with open_gpu("cuda", "pt"):  # the first use runs the self-test
        pass

    @contextlib.contextmanager
    def counting(expected):
        before = emulator.emulator_waits()
        yield
        assert emulator.emulator_waits() - before == expected

    return counting


@pytest.fixture
def torch_operators():
    """For a test that computes with CUDA tensors."""
    if IS_EMULATED:
        from tests.cuda.emulator.torch_operators import Operators
    with Operators() if IS_EMULATED else contextlib.nullcontext():
        yield
