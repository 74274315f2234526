"""Decodes a model's first tensors while transformers builds the empty model, which takes only one core."""

import mmap
import weakref
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch

from hans.core.pool import thread_count
from hans.core.results import adopt
from hans.core.view import view_of
from hans.files.container.in_place import Container
from hans.files.container.records import RUN
from hans.files.formats._tensor import Tensor
from hans.integrations.transformers.lazy import LazyTensor

MAX_HEAD = 512 << 20  # bytes; more would not be ready in time, and the model may have no use for them
_BATCH = 32 << 20
_IN_FLIGHT = 8 << 20  # for all threads. Their runs are long, since each waits for the GIL between two.
_ALIGNMENT = 64  # as torch's own
# With only these keywords, the model is the one that was saved.
_NEUTRAL = {"dtype", "torch_dtype", "attn_implementation", "use_cache", "generation_config"}
_NEUTRAL |= {"trust_remote_code", "low_cpu_mem_usage", "adapter_name", "adapter_kwargs"}
_NEUTRAL |= {"cache_dir", "token", "local_files_only", "force_download", "revision"}


def changes_nothing(options: Mapping[str, Any]) -> bool:
    rest = {key: value for key, value in options.items() if key not in _NEUTRAL and value is not None}
    return not rest or (rest.keys() == {"device_map"} and str(rest["device_map"]) == "cpu")


def kept_as_stored(
    weights: Mapping[str, LazyTensor], model_class: Any, options: Mapping[str, Any]
) -> list[LazyTensor]:
    """Those that the model will hold anyway, so that decoding them early costs no memory."""
    config = options["config"]
    if (
        model_class.__name__ not in (config.architectures or ())
        or getattr(config, "quantization_config", None)
        or torch.get_default_device().type != "cpu"
    ):
        return []
    wanted = options.get("dtype") or options.get("torch_dtype") or "auto"
    name = str((config.dtype if wanted == "auto" else wanted) or "").removeprefix("torch.")
    return [each for each in weights.values() if name in ("", each.stored.dtype.name)]


class HeadStart:
    """Its block ends only once the files are no longer read. What was not asked for by then is freed."""

    def __init__(self, tensors: Iterable[LazyTensor], threads: int | None) -> None:
        self._heads, self._threads = _heads(tensors), thread_count(threads, _IN_FLIGHT // RUN)
        self._background = ThreadPoolExecutor(1, "hans-head-start")
        self._is_awaited = False

    def __enter__(self) -> None:
        allocated = [_allocate([each.nbytes for each in head]) for head in self._heads.values()]
        for (container, head), parts in zip(self._heads.items(), allocated, strict=True):
            for batch in _batches(head):
                stored = [each.stored for each in head[batch]]
                decoded = self._background.submit(self._decode, container, stored, parts[batch])
                for each in head[batch]:
                    each.take_early = partial(self._take, decoded, each.name)

    def __exit__(self, *_: object) -> None:
        self._background.shutdown(cancel_futures=True)
        for each in chain(*self._heads.values()):
            each.take_early = None

    def _take(self, decoded: Future[dict[str, Any]], name: str) -> Any:
        """After a failure, it is for the read that needs those bytes to say so."""
        self._is_awaited = True
        return None if decoded.exception() else decoded.result().pop(name, None)

    def _decode(self, container: Container, tensors: list[Tensor], parts: list[Any]) -> dict[str, Any]:
        threads = self._threads if self._is_awaited else max(self._threads - 1, 1)
        starts, targets = [tensor.offset for tensor in tensors], [view_of(part, "out") for part in parts]
        container.read_batch(starts, targets, _IN_FLIGHT // self._threads, threads)
        return {
            tensor.name: adopt(part, tensor.dtype, "pt").view(tensor.shape)
            for tensor, part in zip(tensors, parts, strict=True)
        }


def _heads(tensors: Iterable[LazyTensor]) -> dict[Container, list[LazyTensor]]:
    """Each file's are in order, and disjoint."""
    heads: dict[Container, list[LazyTensor]] = {}
    left = MAX_HEAD
    for each in sorted(tensors, key=lambda each: (each.source.name, each.stored.offset)):
        stored, source = each.stored, each.source
        is_simple = stored.is_row_major and not stored.dtype.big_endian and 0 < stored.nbytes <= left
        if is_simple and isinstance(source, Container) and not source.is_remote:
            head = heads.setdefault(source, [])
            if not head or head[-1].stored.end <= stored.offset:
                head.append(each)
                left -= stored.nbytes
    return heads


def _batches(head: list[LazyTensor]) -> Iterator[slice]:
    first = size = 0
    for end, each in enumerate(head, 1):
        if (size := size + each.nbytes) >= _BATCH or end == len(head):
            yield slice(first, end)
            first, size = end, 0


def _allocate(sizes: list[int]) -> list[np.ndarray[Any, Any]]:
    """In one mapping, so that small tensors get huge pages too. Each gives its pages back as it is freed."""
    *starts, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    room = mmap.mmap(-1, total, flags=mmap.MAP_PRIVATE)
    view_of(memoryview(room), "room").advise_huge_pages()
    parts = [np.frombuffer(room, np.uint8, size, start) for start, size in zip(starts, sizes, strict=True)]
    for start, part in zip(starts, parts, strict=True):
        first, end = start + -start % mmap.PAGESIZE, (start + part.size) // mmap.PAGESIZE * mmap.PAGESIZE
        if first < end:  # not at exit, when another handler may still save the model
            weakref.finalize(part, room.madvise, mmap.MADV_DONTNEED, first, end - first).atexit = False
    return parts
