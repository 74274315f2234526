"""Runs hans's kernels on torch's own threads.

After an operator those spin for milliseconds, on the very cores that hans's workers would need.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch

from hans.core.pool import call_on_team


@cache
def _address(name: str) -> int:
    """Of a function in the OpenMP runtime that torch is linked to, or 0."""
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"), os.RTLD_NOLOAD)
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        return 0


def _team_entry() -> int:
    return _address("GOMP_parallel")


def on_torch_threads(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `kernel(*arguments, threads)`."""
    threads = torch.get_num_threads()
    return call_on_team(_team_entry(), threads, kernel, (*arguments, threads))


def in_torch_shares(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """The same for a kernel that only reads frames. Each thread gets the part that torch would give it.

    The next operator then finds that part in the thread's own cache.
    """
    threads = torch.get_num_threads()
    return call_on_team(_team_entry(), threads, kernel, (*arguments, threads), _address("omp_get_thread_num"))
