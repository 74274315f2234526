"""CheckpointWriter."""

import contextlib
import io
import os
import threading
from collections.abc import Mapping
from secrets import token_hex
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult
from torch.futures import Future

from hans.codec.round_trip import compress, is_thorough
from hans.core.errors import ParameterError
from hans.core.limits import MAX_CHAIN
from hans.core.pool import thread_count
from hans.core.view import view_of
from hans.integrations.torch.checkpoint.folder import Folder, Location
from hans.integrations.torch.checkpoint.index import (
    INDEX_NAME,
    SHARD_NAME,
    BaseLink,
    Index,
    Key,
    Place,
    write_index,
)
from hans.integrations.torch.checkpoint.shard_file import ShardFile, new_shard_file
from hans.integrations.torch.checkpoint.stored import StoredCheckpoint, StoredItem
from hans.integrations.torch.checkpoint.ties import Written, content_checksum, find_ties, resolve_ties
from hans.integrations.torch.checkpoint.values import from_planner

# Two overlapping saves to one folder must not each take the other's shards for leftovers.
_FINISHING = threading.Lock()


class CheckpointWriter(StorageWriter):
    """Saves a compressed checkpoint to the folder `path`, which may be any fsspec URL.

    With `base`, an earlier checkpoint on the same file system, tensors are stored as deltas, unless loading
    would then need more than `max_chain` earlier checkpoints. `overwrite=True` replaces a checkpoint at
    `path`, once the new one is complete. `storage_options` go to fsspec.
    """

    def __init__(
        self,
        path: Location,
        *,
        level: str = "fast",
        base: Location | None = None,
        max_chain: int = 3,
        overwrite: bool = False,
        threads: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        is_thorough(level)
        thread_count(threads, 1)
        if not isinstance(max_chain, int) or max_chain < 0:
            raise ParameterError(f"max_chain must be a number of checkpoints, not {max_chain!r}")
        self._level, self._max_chain, self._overwrite, self._threads = level, max_chain, overwrite, threads
        self._storage_options = storage_options
        self._folder = Folder.at(path, storage_options)
        self._base_folder = None if base is None else Folder.at(base, storage_options)
        self._base: StoredCheckpoint | None = None
        self._local_items: list[WriteItem] = []

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is not None:
            self._folder = Folder.at(checkpoint_id, self._storage_options)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return Folder.can_open(checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ParameterError("use_collectives=False leaves no rank to know that a checkpoint is complete")
        if not self._overwrite and self._folder.exists(INDEX_NAME):
            raise FileExistsError(f"{self._folder} holds a checkpoint: pass overwrite=True to replace it")
        self._base = self._open_base()
        self._folder.create()

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        # The planner is about to deal replicated tensors out, maybe two tied ones to different ranks.
        if getattr(plan, "usable", True):  # otherwise it is a cached plan's empty stand-in
            self._local_items = list(plan.items)
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        ties = find_ties([*self._local_items, *plan.items], planner)
        items = {Key.of(item.index): item for item in plan.items}
        reports: dict[Key, Written] = {}
        with new_shard_file(self._folder) as file:
            for key in sorted(items):
                data = planner.resolve_data(items[key])
                if isinstance(data, io.BytesIO):
                    frame = compress(from_planner(data, key.name), level=self._level, threads=self._threads)
                    reports[key] = Written(file.append(frame, None), 0)
                    continue
                tensor = data.detach().cpu()
                view_of(tensor, key.name)  # refuses what cannot be stored, by name
                crc, first = content_checksum(tensor), ties.get(key)
                if first is not None and (first not in reports or reports[first].crc == crc):
                    reports[key] = Written(first, crc)
                else:
                    reports[key] = Written(self._write_tensor(file, key, tensor), crc)
        done: Future[list[WriteResult]] = Future()
        done.set_result([_result(items[key], report) for key, report in reports.items()])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        with _FINISHING:
            self._finish(metadata, results)

    def _finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        places = resolve_ties({Key.of(item.index): item.storage_data for rank in results for item in rank})
        files, present = {place.file for place in places.values()}, set(self._folder.names())
        if missing := files - present:
            raise FileNotFoundError(f"{self._folder} lacks {min(missing)}: all ranks must share one folder")
        link, depth = None, 0
        if self._base is not None and any(place.base_key for place in places.values()):
            link = BaseLink(self._folder.route_to(self._base.folder), self._base.index.save_id)
            depth = self._base.index.depth + 1
        write_index(self._folder, Index(token_hex(16), link, depth, metadata, places))
        for leftover in filter(SHARD_NAME.fullmatch, present - files):  # of a replaced or a failed save
            with contextlib.suppress(FileNotFoundError):
                self._folder.remove(leftover)

    def _open_base(self) -> StoredCheckpoint | None:
        if self._base_folder is None:
            return None
        if self._base_folder.fs.to_dict() != self._folder.fs.to_dict():
            raise ParameterError(
                f"base {self._base_folder} must be on the same file system as {self._folder}"
            )
        base = StoredCheckpoint(self._base_folder)
        if any(self._folder.route_to(needed.folder) == "." for needed in base.chain()):
            raise ParameterError(
                f"saving to {self._folder} would replace a checkpoint that it needs as a base"
            )
        return base if base.index.depth < min(self._max_chain, MAX_CHAIN) else None

    def _write_tensor(self, file: ShardFile, key: Key, tensor: torch.Tensor) -> Place:
        base = None
        if self._base is not None and key in self._base.index.places:
            earlier, view = StoredItem(self._base, key), view_of(tensor, key.name)
            if (earlier.frame.dtype, earlier.frame.shape) == (view.dtype, view.shape) and view.nbytes:
                base = earlier.read(0, view.nbytes, self._threads).data
        frame = compress(tensor, level=self._level, base=base, threads=self._threads)
        return file.append(frame, None if base is None else key)


def _result(item: WriteItem, report: Written) -> WriteResult:
    return WriteResult(item.index, report.where.size if isinstance(report.where, Place) else 0, report)
