"""These tests run on a GPU, or under tests/platforms/emulated.sh. Elsewhere they are skipped."""

import contextlib
import os
import sys

import pytest

import hans
from tests.cuda.arrays import CuPyArrays, TorchArrays

IS_EMULATED = "HANS_TEST_EMULATED" in os.environ

if IS_EMULATED:
    from tests.cuda.emulator import as_cupy, as_torch

    as_torch.install()
    sys.modules["cupy"] = as_cupy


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
    from tests.cuda.emulator.memory import driver

    return driver


@pytest.fixture
def torch_operators():
    """For a test that computes with CUDA tensors."""
    if IS_EMULATED:
        from tests.cuda.emulator.torch_operators import Operators
    with Operators() if IS_EMULATED else contextlib.nullcontext():
        yield
