"""compress_activations."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from torch.autograd.graph import saved_tensors_hooks
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from hans.core.errors import ParameterError
from hans.core.pool import thread_count
from hans.integrations.torch.activations.cpu_packer import FilePacker, MemoryPacker
from hans.integrations.torch.activations.gpu_packer import BUFFERS, GpuPacker
from hans.integrations.torch.activations.hooks import Hooks
from hans.integrations.torch.activations.stats import ActivationStats


@contextmanager
def compress_activations(
    offload: str | os.PathLike[str] | None = None,
    *,
    offload_all: bool = False,
    threads: int | None = None,
) -> Iterator[ActivationStats]:
    """Compress, losslessly, the tensors that autograd saves inside the block.

    The backward pass may run inside the block or after it. `offload` is a folder: HansEncode's mantissa and
    var move to files there, and with `offload_all=True` fixed does too. Each file is removed when the graph
    lets go of its tensor, or when the block raises. `offload="host"` moves those of a GPU's tensors to
    pinned memory instead.
    """
    thread_count(threads, 1)  # refuses a bad value now, not in mid-step
    folder = _offload_folder(offload, offload_all)
    offloaded = () if offload is None else BUFFERS if offload_all else ("mantissa", "var")
    hooks = Hooks(
        MemoryPacker(threads) if folder is None else FilePacker(folder, not offload_all, threads),
        partial(GpuPacker, offloaded=offloaded, folder=folder),
    )
    try:
        with (
            register_module_forward_pre_hook(hooks.before_module),
            register_module_forward_hook(hooks.after_module),
            saved_tensors_hooks(hooks.pack, hooks.unpack),
        ):
            yield hooks.stats
        hooks.finish()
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
