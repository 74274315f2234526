"""compress_activations."""

import os
import threading
import warnings
from contextlib import AbstractContextManager, ContextDecorator, nullcontext
from functools import partial
from pathlib import Path

import torch
from torch.autograd.graph import saved_tensors_hooks

from hans.codec import check_level
from hans.core.devices import is_rocm
from hans.core.errors import ParameterError
from hans.core.pool import thread_count
from hans.integrations.torch.activations.cpu_packer import FilePacker, MemoryPacker
from hans.integrations.torch.activations.gpu_packer import GpuPacker, settle_results
from hans.integrations.torch.activations.hooks import Hooks
from hans.integrations.torch.activations.private_torch import missing_essentials
from hans.integrations.torch.activations.rocm_packer import RocmPacker
from hans.integrations.torch.activations.stats import ActivationStats


def compress_activations(
    offload: str | os.PathLike[str] | None = None,
    *,
    offload_all: bool = False,
    threads: int | None = None,
    level: str = "fastest",
) -> "_Compressing":
    """Compress, losslessly, the tensors that autograd saves inside the block.

    The backward pass may run inside the block or after it. `offload` is a folder: HansEncode's mantissa and
    var move to files there, and with `offload_all=True` fixed does too. Each file is removed when the graph
    lets go of its tensor, or when the block raises. `offload="host"` moves as much of a GPU's tensors to
    pinned memory instead. `level` is that of `hans.compress`, and applies to tensors in host memory.
    """
    return _Compressing(offload, offload_all, threads, level)


class _Compressing(ContextDecorator):
    """Like torch's `save_on_cpu`, it may be entered many times, by any thread. Each time is a new block."""

    def __init__(self, offload: object, offload_all: bool, threads: int | None, level: str) -> None:
        self._options = offload, offload_all, threads, level

    def __enter__(self) -> ActivationStats:
        return _enter(*self._options)  # type: ignore[no-any-return]

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        _exit(has_failed=error_type is not None)


class _OpenBlocks(threading.local):
    """Mirrors autograd's stack of hooks, which each thread has for itself."""

    def __init__(self) -> None:
        self.stack: list[tuple[Hooks, AbstractContextManager[None]]] = []


_open_blocks = _OpenBlocks()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _enter(offload: object, offload_all: bool, threads: int | None, level: str) -> ActivationStats:
    thread_count(threads, 1)  # refuses a bad value now, not in mid-step
    check_level(level)
    folder = _offload_folder(offload, offload_all)
    hooks = Hooks(
        MemoryPacker(level, threads)
        if folder is None
        else FilePacker(folder, not offload_all, level, threads),
        partial(RocmPacker, folder=folder, level=level, threads=threads)
        if is_rocm("pt")
        else partial(GpuPacker, offloads=offload is not None, offloads_all=offload_all, folder=folder),
    )
    installed: AbstractContextManager[None] = saved_tensors_hooks(hooks.pack, hooks.unpack)
    if missing := missing_essentials():
        warnings.warn(f"activations stay uncompressed: this torch lacks {', '.join(missing)}", stacklevel=1)
        installed = nullcontext()
    installed.__enter__()
    _open_blocks.stack.append((hooks, installed))
    return hooks.stats


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _exit(has_failed: bool) -> None:
    hooks, installed = _open_blocks.stack.pop()
    installed.__exit__(None, None, None)
    if has_failed:
        hooks.abandon()
        return
    try:
        hooks.finish()
        settle_results(fills_files=True)
    except BaseException:
        hooks.abandon()
        raise


def _offload_folder(offload: object, offload_all: bool) -> Path | None:
    if offload is None:
        if offload_all:
            raise ParameterError("offload_all=True needs somewhere to go: pass offload=")
        return None
    if offload == "host":
        return None
    if not isinstance(offload, str | os.PathLike):
        raise ParameterError(f'offload must be the path of a folder, "host" or None, not {offload!r}')
    folder = Path(offload).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
