"""CheckpointReader."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from hans.core.errors import CorruptDataError, MismatchError, ParameterError
from hans.core.pool import thread_count
from hans.core.results import check_output_size
from hans.integrations.torch.checkpoint import forecast
from hans.integrations.torch.checkpoint.folder import Folder, Location
from hans.integrations.torch.checkpoint.index import INDEX_NAME, Key
from hans.integrations.torch.checkpoint.read_ahead import MAX_GAP, Range, reading_ahead
from hans.integrations.torch.checkpoint.slices import read_box
from hans.integrations.torch.checkpoint.stored import StoredCheckpoint, StoredItem
from hans.integrations.torch.checkpoint.values import for_planner


class CheckpointReader(StorageReader):
    """Loads what `CheckpointWriter` saved, on any number of ranks.

    `base` is needed only if the base is no longer at the same place relative to `path`; a list says where
    the earlier links are too, the oldest first. `max_output_size` limits the bytes of any one stored item.
    `storage_options` go to fsspec.
    """

    def __init__(
        self,
        path: Location,
        *,
        base: Location | Sequence[Location] | None = None,
        threads: int | None = None,
        max_output_size: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        thread_count(threads, 1)
        check_output_size(0, max_output_size)
        self._threads, self._max_output_size = threads, max_output_size
        self._storage_options = storage_options
        self._folder = Folder.at(path, storage_options)
        self._base_folders = Folder.chain_at(base, storage_options)
        self._checkpoint: StoredCheckpoint | None = None

    def is_complete(self) -> bool:
        """Whether a save to this path has finished, and its files and those of its bases are still there.

        Data is checked only as it is loaded.
        """
        if not self._folder.exists(INDEX_NAME):
            return False
        try:
            StoredCheckpoint(self._folder, self._base_folders, self._max_output_size).check_whole()
        except (FileNotFoundError, CorruptDataError, MismatchError):
            return False
        return True

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is not None:
            self._folder = Folder.at(checkpoint_id, self._storage_options)
        self._checkpoint = None

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return Folder.can_open(checkpoint_id)

    def read_metadata(self) -> Metadata:
        self._checkpoint = None
        return self._opened().index.metadata

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        self._opened().chain()  # a missing base is reported before any tensor is overwritten

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        checkpoint = self._opened()
        forecast.check_places(checkpoint, [_key_of(request) for request in plan.items])
        requests = sorted(plan.items, key=lambda request: _position(checkpoint, request))
        in_part = _open_items(checkpoint, _read_in_part(checkpoint, requests))

        def ranges() -> Iterator[Range]:
            for request in requests:
                if item := in_part.get(_key_of(request)):
                    yield from forecast.box(item, request.storage_offsets or (), request.lengths or ())
                else:
                    yield from forecast.whole_item(checkpoint, _key_of(request))

        with reading_ahead(checkpoint, ranges()) as fetch:
            for request in requests:
                item = in_part.get(_key_of(request)) or StoredItem(checkpoint, _key_of(request), fetch)
                item.fetch_with(fetch)
                self._load(item, request, planner)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _opened(self) -> StoredCheckpoint:
        opened = self._checkpoint or StoredCheckpoint(self._folder, self._base_folders, self._max_output_size)
        self._checkpoint = opened
        return opened

    def _load(self, item: StoredItem, request: ReadItem, planner: LoadPlanner) -> None:
        check_output_size(item.frame.nbytes, self._max_output_size)
        if item.frame.is_bytes != (request.type == LoadItemType.BYTE_IO):
            raise CorruptDataError(f"{item.what} is not the kind of item that the index lists")
        if item.frame.is_bytes:
            text = item.read(0, item.frame.nbytes, self._threads).tobytes()
            planner.load_bytes(request, for_planner(text, item.what, self._max_output_size))
            return
        target = planner.resolve_tensor(request).detach()
        if target.shape != request.lengths:
            raise ParameterError(
                f"{item.what} is read as {tuple(request.lengths)}, and its target is {tuple(target.shape)}"
            )
        read_box(item, request.storage_offsets, target, self._threads)
        planner.commit_tensor(request, target)


def _key_of(request: ReadItem) -> Key:
    return Key.of(request.storage_index)


def _position(checkpoint: StoredCheckpoint, request: ReadItem) -> tuple[str, int]:
    place = checkpoint.index.places.get(_key_of(request))
    return (place.file, place.start) if place else ("", 0)


def _read_in_part(checkpoint: StoredCheckpoint, requests: list[ReadItem]) -> list[Key]:
    """The chunks of which a request wants less than all, and that are large enough for it to matter."""
    shapes = {
        Key(name, tuple(chunk.offsets)): chunk.sizes
        for name in {request.storage_index.fqn for request in requests}
        if isinstance(item := checkpoint.index.metadata.state_dict_metadata.get(name), TensorStorageMetadata)
        for chunk in item.chunks
    }
    return [
        key
        for request in requests
        if shapes.get(key := _key_of(request), request.lengths) != request.lengths
        and any(place.size > MAX_GAP for _, place in forecast.places_of(checkpoint, key))
    ]


def _open_items(checkpoint: StoredCheckpoint, keys: list[Key]) -> dict[Key, StoredItem]:
    """Reads their headers and those of their bases, which say where the segments lie."""
    items = {}
    with reading_ahead(
        checkpoint, (head for key in keys for head in forecast.headers(checkpoint, key))
    ) as fetch:
        for key in dict.fromkeys(keys):
            items[key], *_ = StoredItem(checkpoint, key, fetch).chain()
    return items
