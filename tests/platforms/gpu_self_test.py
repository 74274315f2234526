"""Says what this machine is, then compiles the kernels and runs hans's self-test on its GPU."""

import json
import platform
import time
from importlib import metadata
from pathlib import Path

import torch

import hans
from hans.codec import simd
from hans.core.cpus import available_cpus
from hans.cuda.bindings import checked, library
from hans.cuda.driver import device_count
from hans.cuda.opening import open_gpu
from tests.platforms.gpu_check import MANIFEST


def main() -> None:
    flags = json.loads(Path(MANIFEST).read_text())["HANS_CFLAGS"]
    print(f"hans {hans.__version__}, built with {flags or 'the usual flags'}")
    print(f"{platform.platform()}, {available_cpus()} CPUs, {simd.current()}")
    print(f"Python {platform.python_version()}, torch {torch.__version__} for CUDA {torch.version.cuda}")
    print(*(f"{name} {metadata.version(name)}" for name in ("numpy", "cuda-bindings")), sep=", ")
    count, version = device_count(), checked(library("driver").cuDriverGetVersion)
    print(f"a driver for CUDA {version // 1000}.{version % 1000 // 10}, which sees {count} GPU(s)")
    start = time.perf_counter()
    with open_gpu("cuda", "pt"):
        seconds = time.perf_counter() - start
    major, minor = checked(library("nvrtc").nvrtcVersion)
    print(f"{torch.cuda.get_device_name()}: NVRTC {major}.{minor} and the self-test took {seconds:.1f} s")


if __name__ == "__main__":
    main()
