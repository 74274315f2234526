"""What can be checked of the GPU back end on any machine. tests/cuda has the rest."""

import importlib.util
import os
import re

import pytest

import hans
from hans.core.devices import parse_device
from hans.cuda.compiler import SOURCE, check_nvrtc, compile_kernels
from tests.helpers import run_python, weights

needs_bindings = pytest.mark.skipif(not importlib.util.find_spec("cuda"), reason="needs the cuda extra")

ASK_FOR_A_GPU = """
    import sys
    if sys.argv[2] == "hide":
        sys.modules["cuda"] = None
    import numpy as np, hans
    x = np.zeros(32768, np.float32)
    hans.save_file({"x": x}, sys.argv[1])
    buffers = hans.encode(x)[1:]
    assert not sys.modules.get("cuda"), "the CPU's calls loaded the bindings"
    for call in (
        lambda: hans.decompress(hans.compress(x), device="cuda"),
        lambda: hans.decode(*buffers, device=0),
        lambda: hans.load_file(sys.argv[1], "pt", device="cuda:0"),
    ):
        try:
            call()
        except hans.DeviceError as error:
            print(error)
    assert (hans.decode(*buffers, device="cpu") == x).all()
"""


@pytest.mark.parametrize(
    ("bindings", "missing"),
    [
        ("hide", 'cuda-bindings: install the "cuda" extra'),
        pytest.param("keep", "NVIDIA driver", marks=needs_bindings),
    ],
)
def test_the_error_says_what_is_missing(bindings, missing, tmp_path):
    no_gpus = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    errors = run_python(ASK_FOR_A_GPU, tmp_path / "m.hans", bindings, env=no_gpus).splitlines()
    assert [missing in error for error in errors] == [True] * 3


@needs_bindings
@pytest.mark.parametrize("architecture", [81])  # no NVRTC knows it, so it gets the code for sm_80
def test_the_kernels_compile(architecture):
    code = compile_kernels(architecture)
    sources = "".join(path.read_text() for path in SOURCE.parent.iterdir())
    kernels = re.findall(r"__launch_bounds__\(.*?\)\s+(\w+)", sources)
    assert code.startswith(b"\x7fELF")
    assert kernels
    assert all(f".text.{kernel}\0".encode() in code for kernel in kernels)


@needs_bindings
def test_a_gpu_that_nvrtc_does_not_know_is_named():
    with pytest.raises(hans.DeviceError, match=r"this GPU is sm_35, .* compiles for .*sm_90"):
        compile_kernels(35)


@needs_bindings
def test_a_driver_older_than_nvrtc_is_named():
    check_nvrtc(99_000)
    with pytest.raises(hans.DeviceError, match=r"driver is for CUDA 11, .* nvidia-cuda-nvrtc-cu11"):
        check_nvrtc(11_080)


@needs_bindings
@pytest.mark.parametrize(
    ("driver", "package"), [(12_080, "nvidia-cuda-nvrtc-cu12"), (13_000, "nvidia-cuda-nvrtc")]
)
def test_a_missing_nvrtc_is_named_for_the_drivers_cuda(driver, package, monkeypatch):
    def not_found():
        raise RuntimeError("no libnvrtc")

    monkeypatch.setattr("cuda.bindings.nvrtc.nvrtcVersion", not_found)
    with pytest.raises(hans.DeviceError, match=rf"the package {package} \(no libnvrtc"):
        check_nvrtc(driver)


def test_devices_are_named_as_in_torch():
    import torch

    given = ["cpu", "cuda", "cuda:3", 2, torch.device("cuda", 1), torch.device("cpu")]
    assert [parse_device(device) for device in given] == ["cpu", "cuda", "cuda:3", "cuda:2", "cuda:1", "cpu"]
    for device in ("gpu", "mps", "cuda:-1", -1, True, "cuda:01", 1.0):
        with pytest.raises(hans.ParameterError, match="device must be"):
            hans.decompress(hans.compress(weights(10)), device=device)
