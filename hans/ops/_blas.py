"""Runs BLAS tiles on our pool. BLAS's own threads would make the bits depend on their number."""

import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np

from hans.core.pool import run_tasks

# The limit is usually the whole process's, and only the thread that set it may lift it: callers take turns.
_turn = threading.RLock()


def _forget_callers() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_forget_callers)


@cache
def _libraries() -> tuple[Any, bool]:
    """The BLAS libraries, and whether any may keep a limit for each thread."""
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped,unused-ignore]

    libraries = ThreadpoolController().select(user_api="blas")
    layers = {library.get("threading_layer") for library in libraries.info()}
    return libraries, not layers <= {"pthreads", "disabled"}


def run_blas_tasks(function: Callable[[int], None], count: int, threads: int | None) -> None:
    libraries, limits_each_thread = _libraries()

    def run(index: int, worker: int) -> None:
        limit = libraries.limit(limits=1) if worker and limits_each_thread else nullcontext()
        with limit, np.errstate(all="ignore"):  # infinities and NaN are results, as in the other kernels
            function(index)

    with _turn, libraries.limit(limits=1):
        run_tasks(run, count, threads)
