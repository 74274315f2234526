"""Reads a run of a container's original bytes into device memory, sending them compressed where it can."""

from collections.abc import Iterator

import numpy as np

from hans.codec._frame_decoder import Frame
from hans.core.view import view_of
from hans.cuda.frames import Part, decode_parts
from hans.cuda.gpu import Gpu
from hans.files.container import Container
from hans.files.sources import Source

WINDOW = 64 << 20  # bytes of a plain file on their way at a time


def read_to_gpu(gpu: Gpu, source: Source, start: int, size: int, address: int, threads: int | None) -> None:
    def through_host(first: int, end: int) -> None:
        data = np.empty(end - first, np.uint8)
        source.fill(first, data.data)
        with gpu.scope():
            gpu.upload(data, address + first - start)

    def stored_frames(container: Container) -> Iterator[Part]:
        """Parts of records, deltas and repeats are sent decoded, along the way."""
        for first, end in container.spans(start, start + size):
            if frames := container.frames(first, end):
                data = view_of(frames[0], "the frame")
                frame = Frame(data, f"{container.name}, in the record for byte {first} of the original,")
                yield Part.whole(frame, data, address + first - start)
            else:
                through_host(first, end)

    if isinstance(source, Container):
        decode_parts(gpu, stored_frames(source), threads)
    else:
        for first in range(start, start + size, WINDOW):
            through_host(first, min(first + WINDOW, start + size))
