"""A remote file as a source: few requests, made side by side, and a bounded memory of their replies."""

import os
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from itertools import count
from operator import attrgetter

from hans.files.io.remote_file import RemoteFile
from hans.files.io.sources import Range, Source

TAIL = 256 << 10  # bytes; it holds the index of a container with thousands of tensors
MAX_GAP = 256 << 10  # fetching this much in vain is quicker than another request
MIN_REQUEST, MAX_REQUEST = 2 << 20, 32 << 20  # where a long range is cut
REQUESTS = 16  # for one long range, if they stay within those sizes
SIDE_BY_SIDE = 4
MAX_KEPT = 256 << 20
_EXACT_MISSES = 2  # one tensor takes no more, and must not bring others with it
_GROWTH = 8  # later misses fetch this many times what has been read so far


class _Block:
    def __init__(self, start: int, end: int) -> None:
        self.start, self.end = start, end
        self.reply: Future[memoryview] | None = None  # None while it is only planned
        self.last_use = 0


class RemoteSource(Source):
    size: int
    _blocks: list[_Block]
    is_remote = True

    def __init__(self, file: RemoteFile, owned: bool = True) -> None:
        self._file, self._owned = file, owned
        self.name, self.size = file.url.name, file.size
        self._start_over()

    def expect(self, ranges: Iterable[Range], *, at_once: bool = False) -> None:
        with self._locked():
            gaps = [gap for span in _merged(ranges) for gap in self._gaps(*span)]
            total = sum(end - start for start, end in gaps)
            step = min(max(-(-total // REQUESTS), MIN_REQUEST), MAX_REQUEST)
            for start, end in gaps:
                if at_once:
                    self._plan_miss(start, end)
                else:
                    self._plan(start, end, step)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        at, end = offset, min(offset + len(buffer), self.size)
        while at < end:
            if self._file.whole:
                return self._file.whole.read_into(offset, buffer)
            block, reply = self._block_at(at, end)
            try:
                data = reply.result()
            except Exception:
                with self._locked():  # the next read tries again
                    self._blocks = [each for each in self._blocks if each is not block]
                raise
            stop = min(end, block.end)
            buffer[at - offset : stop - offset] = data[at - block.start : stop - block.start]
            at = stop
        return at - offset

    def close(self) -> None:
        self._stop.set()
        self._blocks = []
        if self._owned:
            self._file.close()

    def _start_over(self) -> None:
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._clock, self._misses, self._bytes_read = count(1), 0, 0
        head = _Block(0, len(self._file.head))
        head.reply = Future()
        head.reply.set_result(memoryview(self._file.head))
        self._blocks = [head]  # in order, and disjoint
        self._process = os.getpid()

    def _locked(self) -> threading.Lock:
        if self._process != os.getpid():  # the parent's requests will never end here
            self._start_over()
        return self._lock

    def _block_at(self, at: int, end: int) -> tuple[_Block, Future[memoryview]]:
        """Its request is under way, and so are those that are planned to follow it."""
        with self._locked():
            gap = next(self._gaps(at, end), None)
            if gap and gap[0] == at and at >= self.size - TAIL and not self._misses:
                low, high = self._room(at)
                self._plan(max(low, self.size - TAIL), high, TAIL)
            elif gap and gap[0] == at:
                self._plan_miss(*gap)
            number = self._number(at) - 1
            wanted = self._blocks[number : number + SIDE_BY_SIDE]
            block = wanted[0]
            self._bytes_read += min(end, block.end) - at
            block.last_use = next(self._clock)
            if unasked := [each for each in wanted if not each.reply]:
                for each in unasked:
                    self._request(each)
                self._forget_all_but(wanted)
            assert block.reply
            return block, block.reply

    def _number(self, at: int) -> int:
        return bisect_right(self._blocks, at, key=attrgetter("start"))

    def _gaps(self, start: int, end: int) -> Iterator[Range]:
        """The parts of a range that no block covers."""
        end = min(end, self.size)
        for block in self._blocks[max(self._number(start) - 1, 0) : self._number(end)]:
            if start < block.start:
                yield start, block.start
            start = max(start, block.end)
        if start < end:
            yield start, end

    def _room(self, at: int) -> Range:
        """The whole gap that `at` lies in."""
        number = self._number(at)
        return (
            self._blocks[number - 1].end if number else 0,
            self._blocks[number].start if number < len(self._blocks) else self.size,
        )

    def _plan(self, start: int, end: int, step: int) -> None:
        number = self._number(start)
        self._blocks[number:number] = [_Block(at, min(at + step, end)) for at in range(start, end, step)]

    def _plan_miss(self, start: int, end: int) -> None:
        """One request for the range, and for more around it the more a reader has shown that it reads."""
        self._misses += 1
        extra = 4 << 10  # a record's header and its frame's
        if self._misses > _EXACT_MISSES:
            extra = max(_GROWTH * self._bytes_read, 8 << 10 << min(self._misses, 7))
        low, high = self._room(start)
        if not low <= start < high:  # an earlier guess took it in
            return
        high = min(high, end + min(extra, SIDE_BY_SIDE * MAX_REQUEST))
        if self._misses > _EXACT_MISSES:
            spare = min(extra - (high - end), MAX_REQUEST - (high - start))
            start = max(low, start - max(spare, 0))
        end = min(high, max(end, start + MAX_REQUEST))
        self._plan(start, end, end - start)
        self._plan(end, high, MAX_REQUEST)

    def _request(self, block: _Block) -> None:
        reply = block.reply = Future()
        block.last_use, stop = next(self._clock), self._stop

        def fetch() -> None:
            try:
                reply.set_result(self._file.fetch(block.start, block.end, stop))
            except BaseException as error:
                reply.set_exception(error)

        # Not an executor, whose threads would hold up the exit after Ctrl-C.
        threading.Thread(target=fetch, name="hans-fetch", daemon=True).start()

    def _forget_all_but(self, wanted: list[_Block]) -> None:
        held = sorted((block for block in self._blocks if block.reply), key=attrgetter("last_use"))
        excess = sum(block.end - block.start for block in held) - MAX_KEPT
        for block in held:
            if excess > 0 and block not in wanted:
                excess -= block.end - block.start
                self._blocks.remove(block)


def _merged(ranges: Iterable[Range]) -> list[Range]:
    spans: list[Range] = []
    for start, end in sorted(span for span in ranges if span[0] < span[1]):
        if spans and start <= spans[-1][1] + MAX_GAP:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans
