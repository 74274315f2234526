"""Reads a run of a container's original bytes into device memory, sending them compressed where it can."""

from typing import Any

import numpy as np

from hans.codec import FrameSet
from hans.core.dtypes import little_endian
from hans.core.view import view_of
from hans.cuda.frames import Loader
from hans.cuda.opening import open_gpu
from hans.files.container.in_place import Container
from hans.files.io.sources import Source

WINDOW = 64 << 20  # bytes of a plain file that are read at a time


def read_to_gpu(loader: Loader, source: Source, start: int, size: int, address: int) -> None:
    """The bytes are there once the loader has finished."""

    def through_host(first: int, end: int) -> None:
        data = np.empty(end - first, np.uint8)
        source.fill(first, data.data)
        loader.add_plain(data, address + first - start)

    source.expect([(start, start + size)], at_once=True)
    if isinstance(source, Container):
        for first, end in source.spans(start, start + size):
            if stored := source.frames(first, end):
                frames = FrameSet(first)
                frames.add(stored[0], f"{source.name}, in the record for byte {first} of the original,")
                loader.add(frames, address - start)
            else:  # parts of records, deltas and repeats are sent decoded
                through_host(first, end)
    else:
        for first in range(start, start + size, WINDOW):
            through_host(first, min(first + WINDOW, start + size))


def copy_to_gpu(tensor: Any, device: str, framework: str) -> Any:
    """A contiguous tensor in host memory."""
    view = view_of(tensor, "tensor")
    dtype = little_endian(view.dtype)
    with open_gpu(device, framework) as gpu:
        result = gpu.empty(view.shape, dtype)
        if view.nbytes:
            data = tensor.astype(dtype.numpy) if view.dtype.big_endian else tensor
            gpu.upload(data, gpu.view(result, "result").address)
    return result
