"""Runs a module, with its arguments, as one of gpu_check's steps.

The kernels are slow to compile, and not every NVRTC has a cache, so the steps share what the first compiled.
"""

import os
import runpy
import sys
from pathlib import Path
from unittest import mock

from hans.cuda.compiler import compile_kernels


def compile_once(architecture: int) -> bytes:
    path = Path(os.environ["HANS_TEST_COMPILED"], f"sm_{architecture}.cubin")
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(compile_kernels(architecture))
        partial.rename(path)
    return path.read_bytes()


if __name__ == "__main__":
    if "HANS_TEST_EMULATED" in os.environ:
        from tests.cuda.emulator import as_torch

        as_torch.install()
    del sys.argv[0]
    with mock.patch("hans.cuda.driver.compile_kernels", compile_once):
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
