"""Compiles the kernels with NVRTC, which torch and CuPy bring, so that no CUDA toolkit is needed."""

import os
from functools import cache
from pathlib import Path

from hans.core.errors import DeviceError
from hans.cuda.bindings import checked, library

SOURCE = Path(__file__).parent / "kernels" / "kernels.cu"


def check_nvrtc(driver_version: int) -> None:
    """A driver loads machine code from any NVRTC up to its own major version."""
    nvrtc = library("nvrtc")
    theirs = driver_version // 1000
    try:
        ours = checked(nvrtc.nvrtcVersion)[0]
    except (RuntimeError, OSError) as error:
        raise DeviceError(
            "the GPU back end needs the NVRTC library, which comes with torch's builds for CUDA, "
            f"or as the package {_nvrtc_package(theirs)} ({error})"
        ) from error
    if ours > theirs:
        raise DeviceError(
            f"the NVIDIA driver is for CUDA {theirs}, and NVRTC for CUDA {ours}: update the driver, or "
            f"replace the package {_nvrtc_package(ours)} with {_nvrtc_package(theirs)}"
        )


def _nvrtc_package(major: int) -> str:
    return f"nvidia-cuda-nvrtc-cu{major}" if major < 13 else "nvidia-cuda-nvrtc"


@cache
def compile_kernels(architecture: int) -> bytes:
    """Machine code for sm_<architecture>. PTX would need a driver as new as NVRTC."""
    nvrtc = library("nvrtc")
    supported = list(checked(nvrtc.nvrtcGetSupportedArchs))
    # Machine code also runs on later GPUs of its major version, which is how torch's builds cover them.
    fitting = [each for each in supported if each // 10 == architecture // 10 and each <= architecture]
    if not fitting:
        known = ", ".join(f"sm_{each}" for each in supported)
        raise DeviceError(f"this GPU is sm_{architecture}, and the installed NVRTC compiles for {known}")
    options = [
        b"--gpu-architecture=sm_%d" % max(fitting),
        b"--std=c++17",
        b"--generate-line-info",
        b"--include-path=" + os.fsencode(SOURCE.parent),
    ]
    program = checked(nvrtc.nvrtcCreateProgram, SOURCE.read_bytes(), SOURCE.name.encode(), 0, [], [])
    try:
        if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize, program))
            checked(nvrtc.nvrtcGetProgramLog, program, log)
            raise DeviceError(f"NVRTC cannot compile the kernels:\n{log[:-1].decode(errors='replace')}")
        code = bytearray(checked(nvrtc.nvrtcGetCUBINSize, program))
        checked(nvrtc.nvrtcGetCUBIN, program, code)
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
