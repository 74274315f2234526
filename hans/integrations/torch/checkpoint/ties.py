"""Finds tensors that are one tensor under several names, so that only the first name is stored."""

from collections.abc import Iterable, Mapping

import torch
from torch.distributed.checkpoint.planner import SavePlanner, WriteItem, WriteItemType
from torch.multiprocessing.reductions import StorageWeakRef

from hans.codec import checksum
from hans.core.errors import MismatchError
from hans.integrations.torch.checkpoint.index import Key, Place
from hans.integrations.torch.checkpoint.reports import Written


def find_ties(items: Iterable[WriteItem], planner: SavePlanner) -> dict[Key, Key]:
    """Maps each tied key to the smallest of its group, on which all ranks agree without talking."""
    tensors = {Key.of(item.index): item for item in items if item.type != WriteItemType.BYTE_IO}
    first_keys: dict[object, Key] = {}
    ties = {}
    for key in sorted(tensors):
        tensor = planner.resolve_data(tensors[key])
        if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and tensor.numel():
            # Unlike an address, a weak reference cannot come to mean a later tensor.
            storage = StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]
            view = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
            first = first_keys.setdefault((storage, view, tensor.is_conj(), tensor.is_neg()), key)
            if first != key:
                ties[key] = first
    return ties


def content_checksum(tensor: torch.Tensor) -> int:
    dense = tensor.resolve_conj().resolve_neg().contiguous()
    return checksum(dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy())


def resolve_ties(reports: Mapping[Key, Written]) -> dict[Key, Place]:
    places = {}
    for key, (where, crc, *_) in reports.items():
        while isinstance(where, Key):
            if where not in reports or reports[where].crc != crc:
                raise MismatchError(
                    f"{key.name} is tied to {where.name} on one rank, and another rank saved other values "
                    f"as {where.name}: either it changed during the save, or it differs between ranks and "
                    "needs a different name on each"
                )
            where = reports[where].where
        places[key] = where
    return places
