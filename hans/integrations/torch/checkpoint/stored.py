"""Reads byte ranges of a finished checkpoint's items, through its chain of bases."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from hans.codec import Frame, FrameSet
from hans.core.errors import CorruptDataError, MismatchError
from hans.core.view import view_of, writable_view_of
from hans.integrations.torch.checkpoint.folder import Folder
from hans.integrations.torch.checkpoint.index import INDEX_NAME, Key, Place, read_index

WINDOW = 16 << 20  # bytes decoded for each request: few requests, and buffers that the allocator reuses
MAX_REQUESTS = 8  # at a time

Bytes = np.ndarray[Any, np.dtype[np.uint8]]
Fetch = Callable[["StoredCheckpoint", str, int, int], bytes | Bytes]  # of a file, a start and a size


class StoredCheckpoint:
    def __init__(
        self, folder: Folder, base_folders: Sequence[Folder] = (), max_output_size: int | None = None
    ) -> None:
        """`base_folders` say where its nearest bases are, the oldest first, in place of the stored routes."""
        self.folder = folder.resolved()
        self.index = read_index(self.folder, max_output_size)
        self.base_folders, self._max_output_size = base_folders, max_output_size
        self._file_sizes: dict[str, int | None] = {}
        self._base: StoredCheckpoint | None = None

    @property
    def base(self) -> "StoredCheckpoint | None":
        # Not a cached_property: before Python 3.12 that holds a lock, which a fork would leave locked.
        self._base = self._base or self._open_base()
        return self._base

    def _open_base(self) -> "StoredCheckpoint | None":
        if (link := self.index.base) is None:
            return None
        folder = self.base_folders[-1] if self.base_folders else self.folder.follow(link.route)
        if not folder.exists(INDEX_NAME):
            raise MismatchError(f"{self.folder} needs its base, and there is no checkpoint at {folder}")
        base = StoredCheckpoint(folder, self.base_folders[:-1], self._max_output_size)
        if base.index.save_id != link.save_id or base.index.depth != self.index.depth - 1:
            advice = (
                ": a chain goes from the oldest on, and skips no link" if len(self.base_folders) > 1 else ""
            )
            raise MismatchError(f"{folder} is not the base that {self.folder} was saved against{advice}")
        return base

    def chain(self) -> list["StoredCheckpoint"]:
        """This checkpoint, and every one that it needs."""
        chain = [self]
        while (base := chain[-1].base) is not None:
            chain.append(base)
        return chain

    def check_whole(self) -> None:
        """That every file of the chain is there, at its full length."""
        for member in self.chain():
            member.check_places(member.index.places.values())

    def check_places(self, places: Collection[Place]) -> None:
        """That their files are this save's, and long enough, before anything is allocated for them."""
        if files := sorted({place.file for place in places if place.file not in self._file_sizes}):
            with ThreadPoolExecutor(MAX_REQUESTS if self.folder.system.is_thread_safe else 1) as pool:
                self._file_sizes.update(dict(zip(files, pool.map(self._measure, files), strict=True)))
        for file, start, size, *_ in places:
            if (file_size := self._file_sizes[file]) is not None and start + size > file_size:
                raise CorruptDataError(
                    f"{self.folder}/{file} is truncated: it ends before byte {start + size}"
                )

    def _measure(self, file: str) -> int | None:
        if self.fetch(file, 0, len(file)) != file.encode():
            raise CorruptDataError(f"{self.folder}/{file} is damaged, or comes from another save")
        return self.folder.size_of(file)

    def fetch(self, file: str, start: int, size: int) -> bytes:
        try:
            return self.folder.read_range(file, start, size)
        except FileNotFoundError as error:
            raise CorruptDataError(f"{self.folder}/{file} is missing") from error


class StoredItem:
    """One frame. Only its header is read until a range is asked for."""

    def __init__(self, checkpoint: StoredCheckpoint, key: Key, fetch: Fetch = StoredCheckpoint.fetch) -> None:
        self.checkpoint, self._source = checkpoint, fetch
        self._base: StoredItem | None = None
        self.what = f"{key.name} in {checkpoint.folder}"
        if key not in checkpoint.index.places:
            raise CorruptDataError(f"{self.what} has no data at offsets {key.offsets}")
        self.place = checkpoint.index.places[key]
        checkpoint.check_places([self.place])
        head = self._fetch(0, self.place.head_size)
        self.frame = Frame(view_of(head, "the header"), self.what)
        self.frame.check_length(self.place.size)

    def read(self, start: int, size: int, threads: int | None) -> Bytes:
        data = np.empty(size, np.uint8)
        self.read_into(start, data, threads)
        return data

    def read_into(self, start: int, out: Bytes, threads: int | None) -> None:
        """Fetches and decodes only the segments that hold bytes `start` to `start + len(out)`."""
        frame, stop = self.frame, start + out.size
        if stop > frame.nbytes:
            raise MismatchError(f"{self.what} has {frame.nbytes} bytes, and {stop} are needed")
        step = max(WINDOW // frame.segment_size, 1) * frame.segment_size
        for window in range(start - start % frame.segment_size, stop, step) if out.size else ():
            low, high, frames, base = max(window, start), min(window + step, stop), FrameSet(), None
            frames.add_part(frame, low, high, self._fetch)
            if frame.has_base:
                earlier = self._opened_base().read(frames.start, frames.stop - frames.start, threads)
                base = view_of(earlier, "the base")
            frames.read_into(low, writable_view_of(out[low - start : high - start], "out"), base, threads)

    def chain(self) -> Iterator["StoredItem"]:
        """This item, and every one that it is a delta from."""
        yield self
        if self.frame.has_base:
            yield from self._opened_base().chain()

    def fetch_with(self, fetch: Fetch) -> None:
        for item in self.chain():
            item._source = fetch

    def _opened_base(self) -> "StoredItem":
        if self.checkpoint.base is None or self.place.base_key is None:
            raise CorruptDataError(f"{self.what} is a delta, and the index names no base for it")
        self._base = self._base or StoredItem(self.checkpoint.base, self.place.base_key, self._source)
        return self._base

    def _fetch(self, start: int, size: int) -> bytes | Bytes:
        return self._source(self.checkpoint, self.place.file, self.place.start + start, size)
