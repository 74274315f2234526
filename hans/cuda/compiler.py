"""Compiles the kernels with NVRTC, which comes as a wheel, so that no CUDA toolkit is needed."""

import os
from functools import cache
from pathlib import Path

from hans.core.errors import DeviceError
from hans.cuda.bindings import INSTALL, checked, library

SOURCE = Path(__file__).parent / "kernels" / "kernels.cu"


@cache
def compile_kernels(architecture: int) -> bytes:
    """Machine code for sm_<architecture>. PTX would need a driver as new as NVRTC."""
    nvrtc = library("nvrtc")
    try:
        supported = list(checked(nvrtc.nvrtcGetSupportedArchs))
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"the GPU back end needs the NVRTC library: {INSTALL} ({error})") from error
    if architecture not in supported:
        known = ", ".join(f"sm_{each}" for each in supported)
        raise DeviceError(f"this GPU is sm_{architecture}, and the installed NVRTC compiles for {known}")
    options = [
        b"--gpu-architecture=sm_%d" % architecture,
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
