"""CheckpointReader."""

import os
from collections.abc import Mapping
from typing import Any

from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from hans.core.errors import CorruptDataError, ParameterError
from hans.core.pool import thread_count
from hans.core.results import check_output_size
from hans.integrations.torch.checkpoint.folder import Folder, Location
from hans.integrations.torch.checkpoint.index import INDEX_NAME, Key
from hans.integrations.torch.checkpoint.slices import read_box
from hans.integrations.torch.checkpoint.stored import StoredCheckpoint, StoredItem
from hans.integrations.torch.checkpoint.values import for_planner


class CheckpointReader(StorageReader):
    """Loads what `CheckpointWriter` saved, on any number of ranks.

    `base` is needed only if the base is no longer at the same place relative to `path`. `max_output_size`
    limits the bytes of any one stored item. `storage_options` go to fsspec.
    """

    def __init__(
        self,
        path: Location,
        *,
        base: Location | None = None,
        threads: int | None = None,
        max_output_size: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        thread_count(threads, 1)
        check_output_size(0, max_output_size)
        self._threads, self._max_output_size = threads, max_output_size
        self._storage_options = storage_options
        self._folder = Folder.at(path, storage_options)
        self._base_folder = None if base is None else Folder.at(base, storage_options)
        self._checkpoint: StoredCheckpoint | None = None

    def is_complete(self) -> bool:
        """Whether a save to this path has finished. Data is checked only as it is loaded."""
        return self._folder.exists(INDEX_NAME)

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
        for request in plan.items:
            self._load(request, planner)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _opened(self) -> StoredCheckpoint:
        if self._checkpoint is None:
            self._checkpoint = StoredCheckpoint(self._folder, self._base_folder, self._max_output_size)
        return self._checkpoint

    def _load(self, request: ReadItem, planner: LoadPlanner) -> None:
        item = StoredItem(self._opened(), Key.of(request.storage_index))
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
