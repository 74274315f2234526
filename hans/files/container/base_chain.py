"""Reads a base that is itself a delta, however long the chain behind it.

A read goes down the chain to find which segments each link must decode, and then up again to decode them.
So nothing recurses, and only two links' bytes are held at a time.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from hans.core.errors import MismatchError
from hans.files.container import records
from hans.files.container._runs import Record
from hans.files.container.base_hint import ExplainedMismatchError
from hans.files.container.base_spares import Part, Spares, copy_from, merged, without
from hans.files.container.in_place import Container
from hans.files.io.sources import Range, Source, new_buffer

_MAX_RAGGED = 4  # links that decode more than was asked for, before threads take turns


class Earlier(Protocol):
    def read_into(self, name: str, offset: int, buffer: memoryview) -> None: ...

    def needs(self, key: str, offset: int, size: int) -> "tuple[Delta, Range] | None": ...


class _Decoded(threading.local):
    """What this thread has ready of the link below the one that it is decoding."""

    def __init__(self) -> None:
        self.parts: dict[Delta, list[Part]] = {}


_decoded = _Decoded()
_turns: dict[int, threading.RLock] = {}  # by process: the parent's may be held for ever


class _Segments(Container):
    def walk(self, start: int, end: int, may_copy: bool = True) -> Iterator[tuple[Range, bytes, Range]]:
        """The whole segments that decoding this range takes a base for.

        Each comes with its note, and with what it needs of the base, counted from that note's offset.
        """
        for piece in self._pieces(start, end):
            record = self._record(piece, may_copy)
            first, last = max(start - record.offset, 0), min(end - record.offset, record.size)
            if record.kind == records.Kind.COPY:
                (original,) = records.COPY_NOTE.unpack(record.note)
                yield from self.walk(original + first, original + last, may_copy=False)
            elif record.kind == records.Kind.FRAME and record.note:
                if last - first < record.size:
                    step = self._open_frame(record).segment_size
                    first, last = first // step * step, min(-(-last // step) * step, record.size)
                yield (record.offset + first, record.offset + last), record.note, (first, last)
            elif record.kind == records.Kind.BLOCKS and record.note:
                whole = record.offset, record.offset + record.size
                yield whole, record.note, (0, self._weights_size(record))

    def _weights_size(self, record: Record) -> int:
        from hans.files.container.quantised.planning import weights_size  # only such files need its kernel

        return weights_size(self.file.read(record.payload_start, 2), record.size)


class Delta(Source):
    """What a file restores to. `explain` words the error if it was not made against `earlier`."""

    def __init__(
        self, file: Source, earlier: Earlier, spares: Spares, explain: Callable[["Delta", Exception], str]
    ) -> None:
        # One thread, as what has been decoded is that thread's. Whoever reads a base does so in many.
        self._container = container = _Segments(file, earlier, 1)
        self.name, self.size = container.name, container.size
        self.contents, self.base_hint = container.contents, container.base_hint
        self._earlier, self._spares, self._explain = earlier, spares, explain

    def read_into(self, offset: int, buffer: memoryview) -> int:
        buffer = buffer[: max(self._container.size - offset, 0)]
        if copy_from(_decoded.parts.get(self, ()), offset, buffer):
            return len(buffer)
        if levels := self._plan((offset, offset + len(buffer)), _MAX_RAGGED):
            self._decode(levels, offset, buffer)
            return len(buffer)
        # Where links are cut differently, each widens the read. A neighbouring read can use the excess, if
        # it waits for it; otherwise the work would grow with the square of the chain's length.
        with _turns.setdefault(os.getpid(), threading.RLock()):
            self._decode(self._plan((offset, offset + len(buffer)), None), offset, buffer)
        return len(buffer)

    def close(self) -> None:
        self._spares.keep(self, ())
        self._container.close()

    def _plan(self, wanted: Range, max_ragged: int | None) -> "list[list[_Step]]":
        """From this link down. It is empty if more than `max_ragged` links have parts to spare."""
        levels, asked, ragged = [], {self: [wanted]}, 0
        while asked:
            level = [_Step(delta, merged(ranges), self._spares.of(delta)) for delta, ranges in asked.items()]
            asked = {}
            for step in level:
                step.delta._widen(step, asked)
            ragged += any(step.spans != step.asked for step in level)
            if max_ragged is not None and ragged > max_ragged:
                return []
            levels.append(level)
        return levels

    def _widen(self, step: "_Step", below: "dict[Delta, list[Range]]") -> None:
        """Finds the spans that a step must decode, and adds what those need to `below`."""
        missing = without(step.asked, [(start, start + len(data)) for start, data in step.spares])
        self._container.expect(missing, at_once=True)
        spans = missing[:]
        for start, end in missing:
            for (first, last), note, (skipped, until) in self._container.walk(start, end):
                if first < end and start < last:  # and otherwise, it is what a copy repeats
                    spans.append((first, last))
                try:
                    key, offset = records.parse_base_note(note)
                except UnicodeDecodeError:
                    continue  # it is for the decoder to say so
                if needed := self._earlier.needs(key, offset + skipped, until - skipped):
                    below.setdefault(needed[0], []).append(needed[1])
        step.spans = merged(spans)

    def _decode(self, levels: "list[list[_Step]]", offset: int, buffer: memoryview) -> None:
        outer, (top,) = _decoded.parts, levels[0]
        is_exact = top.spans == top.asked
        try:
            _decoded.parts = {}
            for level in reversed(levels[is_exact:]):
                _decoded.parts = {step.delta: self._run(step) for step in level}
            if is_exact:
                self._fill(offset, buffer)
            else:
                is_whole = copy_from(_decoded.parts[self], offset, buffer)
                assert is_whole
        finally:
            _decoded.parts = outer
        self._spares.trim()

    def _run(self, step: "_Step") -> list[Part]:
        parts = [*step.spares, *(Part(start, new_buffer(end - start)) for start, end in step.spans)]
        for part in parts[len(step.spares) :]:
            step.delta._fill(*part)
        if step.spares or step.spans != step.asked:
            self._spares.keep(step.delta, _unasked(parts, step.asked))
        return parts

    def _fill(self, offset: int, buffer: memoryview) -> None:
        try:
            self._container.fill(offset, buffer)
        except ExplainedMismatchError:
            raise
        except MismatchError as error:
            raise ExplainedMismatchError(self._explain(self, error)) from None


class _Step:
    """One file's share of a read."""

    def __init__(self, delta: Delta, asked: list[Range], spares: tuple[Part, ...]) -> None:
        self.delta, self.asked, self.spares = delta, asked, spares
        self.spans: list[Range] = []


def _unasked(parts: Iterable[Part], asked: list[Range]) -> Iterator[Part]:
    """Copies, so that the rest can be freed."""
    for start, data in parts:
        for first, last in without([(start, start + len(data))], asked):
            whole = last - first == len(data)
            yield Part(first, data if whole else memoryview(bytes(data[first - start : last - start])))
