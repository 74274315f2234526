"""Compresses one rank's items into its shard file."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch.distributed.checkpoint.planner import SavePlanner, WriteItem

from hans.api.round_trip import compress
from hans.core.errors import CorruptDataError, MismatchError
from hans.core.view import view_of
from hans.integrations.torch.checkpoint import forecast
from hans.integrations.torch.checkpoint.folder import Folder
from hans.integrations.torch.checkpoint.index import Key, Place
from hans.integrations.torch.checkpoint.read_ahead import reading_ahead
from hans.integrations.torch.checkpoint.reports import Written
from hans.integrations.torch.checkpoint.shard_file import ShardFile, new_shard_file
from hans.integrations.torch.checkpoint.stored import Fetch, StoredCheckpoint, StoredItem
from hans.integrations.torch.checkpoint.ties import content_checksum
from hans.integrations.torch.checkpoint.values import from_planner


class ItemWriter:
    def __init__(
        self, planner: SavePlanner, base: StoredCheckpoint | None, level: str, threads: int | None
    ) -> None:
        self._planner, self._base, self._level, self._threads = planner, base, level, threads

    def write(self, folder: Folder, plan: Sequence[WriteItem], ties: Mapping[Key, Key]) -> dict[Key, Written]:
        items, firsts = {Key.of(item.index): item for item in plan}, set(ties.values())
        reports: dict[Key, Written] = {}
        if not items:
            return reports
        base_id = self._base.index.save_id if self._base else None
        tensors = [key for key in sorted(items) if items[key].tensor_data and key not in ties]
        with self._reading_base(tensors) as fetch, new_shard_file(folder) as file:
            for key in sorted(items):
                data = self._planner.resolve_data(items[key])
                if isinstance(data, io.BytesIO):
                    frame = compress(from_planner(data, key.name), level=self._level, threads=self._threads)
                    reports[key] = Written(file.append(frame, None), 0, file.name)
                    continue
                # Others are tied to it by its checksum, which must be that of the very bytes that are coded.
                tensor = data.detach().to("cpu", copy=key in firsts)
                view_of(tensor, key.name)  # refuses what cannot be stored, by name
                _check_shape(tensor, items[key])
                crc, first = content_checksum(tensor), ties.get(key)
                if first is not None and (first not in reports or reports[first].crc == crc):
                    reports[key] = Written(first, crc, file.name)
                else:
                    reports[key] = Written(
                        self._write_tensor(file, key, tensor, fetch), crc, file.name, base_id
                    )
        return reports

    @contextmanager
    def _reading_base(self, keys: list[Key]) -> Iterator[Fetch]:
        if (base := self._base) is None:
            yield StoredCheckpoint.fetch
            return
        try:
            forecast.check_places(base, keys)
            with reading_ahead(
                base, (part for key in keys for part in forecast.whole_item(base, key))
            ) as fetch:
                yield fetch
        except CorruptDataError as error:
            raise CorruptDataError(f"the base {base.folder} cannot be read: {error}") from error

    def _write_tensor(self, file: ShardFile, key: Key, tensor: torch.Tensor, fetch: Fetch) -> Place:
        base = None
        if self._base is not None and key in self._base.index.places:
            earlier, view = StoredItem(self._base, key, fetch), view_of(tensor, key.name)
            if (earlier.frame.dtype, earlier.frame.shape) == (view.dtype, view.shape) and view.nbytes:
                base = earlier.read(0, view.nbytes, self._threads).data
        frame = compress(tensor, level=self._level, base=base, threads=self._threads)
        return file.append(frame, None if base is None else key)


def _check_shape(tensor: torch.Tensor, item: WriteItem) -> None:
    """The index will hold the shape that was planned."""
    planned = item.tensor_data.chunk.sizes if item.tensor_data else tensor.shape
    if tensor.shape != planned and (tensor.numel() or 0 not in planned):
        raise MismatchError(
            f"{item.index.fqn} changed during the save, from shape {tuple(planned)} to {tuple(tensor.shape)}"
        )
