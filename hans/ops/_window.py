"""Reads a compressed tensor in order, decoding each segment only once."""

from hans.codec import FrameSet
from hans.core.view import view_of
from hans.ops._buffers import Bytes, thread_buffer


class Window:
    def __init__(self, frames: FrameSet, longest_read: int, threads: int | None) -> None:
        self._frames, self._threads = frames, threads
        self._buffer = thread_buffer("window", longest_read + 2 * frames.largest_segment)
        self._start = self._end = 0  # of the bytes held

    def read(self, start: int, stop: int) -> Bytes:
        """The bytes from `start` to at least `stop`, as far as they are decoded. The next read ends them."""
        frames, buffer = self._frames, self._buffer
        if not self._start <= start < self._end:
            self._start = self._end = frames.around(start)[0]
        if stop > self._end:
            if self._start < start < self._end:
                buffer[: self._end - start] = buffer[start - self._start : self._end - self._start]
                self._start = start
            end = frames.around(min(stop, frames.stop) - 1)[1]
            target = view_of(buffer[self._end - self._start : end - self._start], "the window")
            frames.read_into(self._end, target, None, self._threads)
            self._end = end
        return buffer[start - self._start : self._end - self._start]
