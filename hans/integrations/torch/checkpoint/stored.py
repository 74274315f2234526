"""Reads byte ranges of a finished checkpoint's items, through its chain of bases."""

from functools import cached_property
from typing import Any

import numpy as np

from hans.codec._frame_decoder import Frame
from hans.core.errors import CorruptDataError, MismatchError
from hans.core.view import view_of, writable_view_of
from hans.integrations.torch.checkpoint.folder import Folder
from hans.integrations.torch.checkpoint.index import INDEX_NAME, Key, Place, read_index

WINDOW = 16 << 20  # bytes decoded for each request: few requests, and buffers that the allocator reuses

Bytes = np.ndarray[Any, np.dtype[np.uint8]]


class StoredCheckpoint:
    def __init__(
        self, folder: Folder, base_folder: Folder | None = None, max_output_size: int | None = None
    ) -> None:
        self.folder, self.index = folder, read_index(folder, max_output_size)
        self._base_folder, self._max_output_size = base_folder, max_output_size
        self._file_sizes: dict[str, int] = {}

    @cached_property
    def base(self) -> "StoredCheckpoint | None":
        if (link := self.index.base) is None:
            return None
        folder = self._base_folder or self.folder.follow(link.route)
        if not folder.exists(INDEX_NAME):
            raise MismatchError(f"{self.folder} needs its base, and there is no checkpoint at {folder}")
        base = StoredCheckpoint(folder, None, self._max_output_size)
        if base.index.save_id != link.save_id or base.index.depth != self.index.depth - 1:
            raise MismatchError(f"{folder} is not the base that {self.folder} was saved against")
        return base

    def chain(self) -> list["StoredCheckpoint"]:
        """This checkpoint, and every one that it needs."""
        chain = [self]
        while (base := chain[-1].base) is not None:
            chain.append(base)
        return chain

    def check_place(self, place: Place) -> None:
        """That the file is this save's, and long enough, before anything is allocated for it."""
        file, end = place.file, place.start + place.size
        if file not in self._file_sizes:
            if self.fetch(file, 0, len(file)) != file.encode():
                raise CorruptDataError(f"{self.folder}/{file} is damaged, or comes from another save")
            self._file_sizes[file] = self.folder.size_of(file)
        if end > self._file_sizes[file]:
            raise CorruptDataError(f"{self.folder}/{file} is truncated: it ends before byte {end}")

    def fetch(self, file: str, start: int, size: int) -> bytes:
        try:
            return self.folder.read_range(file, start, size)
        except FileNotFoundError as error:
            raise CorruptDataError(f"{self.folder}/{file} is missing") from error


class StoredItem:
    """One frame. Only its header is read until a range is asked for."""

    def __init__(self, checkpoint: StoredCheckpoint, key: Key) -> None:
        self._checkpoint = checkpoint
        self.what = f"{key.name} in {checkpoint.folder}"
        if key not in checkpoint.index.places:
            raise CorruptDataError(f"{self.what} has no data at offsets {key.offsets}")
        self._place = checkpoint.index.places[key]
        checkpoint.check_place(self._place)
        head = self._fetch(0, self._place.head_size)
        self.frame = Frame(view_of(head, "the header"), self.what)
        self.frame.check_length(self._place.size)

    def read(self, start: int, size: int, threads: int | None) -> Bytes:
        data = np.empty(size, np.uint8)
        self.read_into(start, data, threads)
        return data

    def read_into(self, start: int, out: Bytes, threads: int | None) -> None:
        """Fetches and decodes only the segments that hold bytes `start` to `start + len(out)`."""
        frame, stop = self.frame, start + out.size
        if stop > frame.nbytes:
            raise MismatchError(f"{self.what} has {frame.nbytes} bytes, and {stop} are needed")
        step, end = max(WINDOW // frame.segment_size, 1), -(-stop // frame.segment_size)
        for first in range(start // frame.segment_size, end, step):
            last = min(first + step, end)
            low, high = first * frame.segment_size, min(last * frame.segment_size, frame.nbytes)
            if start <= low and high <= stop:
                self._decode(first, last, out[low - start : high - start], threads)
            else:
                window = np.empty(high - low, np.uint8)
                self._decode(first, last, window, threads)
                wanted = window[max(start - low, 0) : stop - low]
                out[max(low - start, 0) :][: wanted.size] = wanted

    @cached_property
    def _base(self) -> "StoredItem":
        if self._checkpoint.base is None or self._place.base_key is None:
            raise CorruptDataError(f"{self.what} is a delta, and the index names no base for it")
        return StoredItem(self._checkpoint.base, self._place.base_key)

    def _decode(self, first: int, last: int, out: Bytes, threads: int | None) -> None:
        frame, base = self.frame, None
        if frame.has_base:
            base = view_of(self._base.read(first * frame.segment_size, out.size, threads), "the base")
        start = frame.start_of(first)
        payload = view_of(self._fetch(start, frame.start_of(last) - start), "the segments")
        frame.decode(payload, start, first, writable_view_of(out, "out"), base, threads)

    def _fetch(self, start: int, size: int) -> bytes:
        return self._checkpoint.fetch(self._place.file, self._place.start + start, size)
