"""Bytes to write and read anywhere, in pages. The latest few are plain, and the rest compressed."""

import struct
from functools import lru_cache
from itertools import islice
from pathlib import Path

from hans.codec import FrameSet, encode_frame
from hans.core.errors import HansError
from hans.core.pool import run_tasks, thread_count
from hans.core.view import view_of
from hans.files.formats import floats
from hans.files.io.sources import Source, new_buffer
from hans.files.spool.store import Store

PAGE = 256 << 10  # bytes; a write or a read of one byte costs the coding of a page
PAGES_A_THREAD = 8  # are compressed together, once twice as many are plain
_LENGTH = struct.Struct("<I")  # before each of a page's frames


class Pages(Source):
    """What was never written reads as zeros. Threads may read together, while none writes."""

    size: int

    def __init__(self, folder: Path | None, name: str, threads: int | None) -> None:
        self.name, self.size, self._threads = name, 0, thread_count(threads, 16)
        self._plain: dict[int, memoryview] = {}  # by number, the least recently written first
        self._spare: list[memoryview] = []
        self._released = 0
        self._decoded = lru_cache(2 * self._threads + 2)(self._decode_anew)  # parsers read a little at a time
        self._store = Store(folder, name)

    def write(self, offset: int, data: memoryview) -> None:
        while data:
            number, start = divmod(offset, PAGE)
            part = data[: PAGE - start]
            self._for_writing(number, keep=len(part) < PAGE)[start : start + len(part)] = part
            offset, data = offset + len(part), data[len(part) :]
            self.size = max(self.size, offset)

    def resize(self, size: int) -> None:
        if size < self.size:
            if size % PAGE:
                self._for_writing(size // PAGE, keep=True)[size % PAGE :] = bytes(-size % PAGE)
            count = -(-size // PAGE)
            self._plain = {number: page for number, page in self._plain.items() if number < count}
            self._store.drop_from(count)
            self._decoded.cache_clear()
        self.size = size

    def read_into(self, offset: int, buffer: memoryview) -> int:
        buffer, done = buffer[: max(self.size - offset, 0)], 0
        if buffer and offset < self._released * PAGE:
            raise HansError(f"{self.name} was not written: byte {offset} was needed after its room was freed")
        while done < len(buffer):
            number, start = divmod(offset + done, PAGE)
            part = buffer[done:][: PAGE - start]
            if len(part) == PAGE and number not in self._plain:
                self._decode(number, part)
            else:
                part[:] = (self._plain.get(number) or self._decoded(number))[start:][: len(part)]
            done += len(part)
        return done

    def release(self, end: int) -> None:
        """Frees the room of all before `end`, which cannot be read again."""
        for number in range(self._released, end // PAGE):
            self._store.drop(number)
            self._released = number + 1

    def close(self) -> None:
        self._plain, self._spare = {}, []
        self._decoded.cache_clear()
        self._store.close()

    def _for_writing(self, number: int, keep: bool) -> memoryview:
        if (page := self._plain.pop(number, None)) is None:
            if len(self._plain) >= 2 * PAGES_A_THREAD * self._threads:
                self._compress_oldest()
            page = self._spare.pop() if self._spare else new_buffer(PAGE)
            if keep:
                self._decode(number, page)
        self._plain[number] = page
        return page

    def _compress_oldest(self) -> None:
        numbers = list(islice(self._plain, PAGES_A_THREAD * self._threads))
        stored: dict[int, bytes] = {}

        def encode(task: int, _worker: int) -> None:
            stored[numbers[task]] = _encode(self._plain[numbers[task]])

        run_tasks(encode, len(numbers), self._threads)
        self._decoded.cache_clear()
        for number in numbers:
            self._store.put(number, memoryview(stored[number]))
            self._spare.append(self._plain.pop(number))

    def _decode_anew(self, number: int) -> memoryview:
        self._decode(number, page := new_buffer(PAGE))
        return page

    def _decode(self, number: int, page: memoryview) -> None:
        if (stored := self._store.get(number)) is None:
            page[:] = bytes(PAGE)
            return
        frames = FrameSet()
        while stored:
            end = _LENGTH.size + _LENGTH.unpack_from(stored)[0]
            frames.add(stored[_LENGTH.size : end], f"the temporary copy of {self.name}")
            stored = stored[end:]
        frames.read_into(0, view_of(page, "page"), None, 1)


def _encode(page: memoryview) -> bytes:
    frames = (
        encode_frame(view_of(page[part.start : part.end], "page"), part.dtype, (), "fast", None, 1)
        for part in floats.split(page, with_rows=False) or [floats.Part(0, PAGE)]
    )
    return b"".join(each for frame in frames for each in (_LENGTH.pack(len(frame)), frame))
