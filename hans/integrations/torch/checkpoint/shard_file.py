"""Writes one rank's file: its own name, so that no other file can stand in for it, and then frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from secrets import token_hex
from typing import BinaryIO

from hans.codec import Frame
from hans.core.stream import Stream
from hans.core.view import view_of
from hans.integrations.torch.checkpoint.folder import Folder
from hans.integrations.torch.checkpoint.index import Key, Place
from hans.integrations.torch.checkpoint.transaction import access_of

MAX_QUEUED_BYTES = 32 << 20


class ShardFile:
    """Writes on a stream, while the caller compresses the next item."""

    def __init__(self, name: str, file: BinaryIO, stream: Stream, may_overlap: bool) -> None:
        self._may_overlap = may_overlap
        self.name, self._file, self._stream = name, file, stream
        file.write(name.encode())  # what this returns is None on some file systems
        self._size, self._queued = len(name), 0

    def append(self, frame: bytes, base_key: Key | None) -> Place:
        if self._queued > MAX_QUEUED_BYTES:
            self._stream.synchronize()
            self._queued = 0
        self._stream._enqueue(lambda: self._file.write(frame))
        if not self._may_overlap:  # the base is read through the same connection
            self._stream.synchronize()
        head_size = Frame(view_of(frame, "the frame"), "the frame").start_of(0)
        start = self._size
        self._size += len(frame)
        self._queued += len(frame)
        return Place(self.name, start, len(frame), head_size, base_key)


@contextmanager
def new_shard_file(folder: Folder) -> Iterator[ShardFile]:
    """The name is new in every save, so a save that fails has touched nothing of an earlier one."""
    name = f"{token_hex(8)}.hans-shards"
    with folder.writing(name, access_of(folder)) as file, Stream() as stream:
        yield ShardFile(name, file, stream, folder.system.is_thread_safe)
