"""CheckpointWriter."""

import os
from collections.abc import Mapping, Sequence
from secrets import token_hex
from typing import Any

from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult
from torch.futures import Future

from hans.codec import check_level
from hans.core.errors import HansError, MismatchError, ParameterError
from hans.core.limits import MAX_CHAIN
from hans.core.pool import thread_count
from hans.integrations.torch.checkpoint.bases import check_unchanged, open_base, refuse_to_replace
from hans.integrations.torch.checkpoint.folder import Folder, Location
from hans.integrations.torch.checkpoint.index import INDEX_NAME, BaseLink, Index, Key, Place, encode_index
from hans.integrations.torch.checkpoint.items import ItemWriter
from hans.integrations.torch.checkpoint.reports import Failure, Written
from hans.integrations.torch.checkpoint.stored import StoredCheckpoint
from hans.integrations.torch.checkpoint.ties import find_ties, resolve_ties
from hans.integrations.torch.checkpoint.transaction import Transaction, occupied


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
        base: Location | Sequence[Location] | None = None,
        max_chain: int = 3,
        overwrite: bool = False,
        threads: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        check_level(level)
        thread_count(threads, 1)
        if not isinstance(max_chain, int) or max_chain < 0:
            raise ParameterError(f"max_chain must be a number of checkpoints, not {max_chain!r}")
        self._level, self._max_chain, self._overwrite, self._threads = level, max_chain, overwrite, threads
        self._storage_options = storage_options
        self._folder = self._named_folder = Folder.at(path, storage_options)
        self._base_folders = Folder.chain_at(base, storage_options)
        self._base: StoredCheckpoint | None = None
        self._local_items: list[WriteItem] = []
        self._transaction: Transaction | None = None
        self._has_other_ranks = False

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id is not None:
            self._folder = self._named_folder = Folder.at(checkpoint_id, self._storage_options)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return Folder.can_open(checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ParameterError("use_collectives=False leaves no rank to know that a checkpoint is complete")
        if self._transaction is not None:  # of a save that torch gave up
            self._end(self._transaction, failed_files=set())
        self._folder = self._named_folder.resolved()
        if not self._overwrite and self._folder.exists(INDEX_NAME):
            raise occupied(self._folder)
        self._base = open_base(self._base_folders, self._folder) if self._base_folders else None
        self._folder.create()

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        # The planner is about to deal replicated tensors out, maybe two tied ones to different ranks.
        if getattr(plan, "usable", True):  # otherwise it is a cached plan's empty stand-in
            self._local_items = list(plan.items)
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        self._has_other_ranks = len(plans) > 1
        self._begin()
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        base = self._base
        if base is not None and base.index.depth >= min(self._max_chain, MAX_CHAIN):
            base = None
        done: Future[list[WriteResult]] = Future()
        try:
            ties = find_ties([*self._local_items, *plan.items], planner)
            reports = ItemWriter(planner, base, self._level, self._threads).write(
                self._folder, plan.items, ties
            )
        except BaseException as error:
            if self._transaction is not None and not self._has_other_ranks:
                self._end(self._transaction, failed_files=set())
                raise
            done.set_result([WriteResult(MetadataIndex(""), 0, Failure.of(error))])
        else:
            done.set_result([_result(item, reports[Key.of(item.index)]) for item in plan.items])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        transaction = self._transaction or self._begin()
        reports = [(rank, result) for rank, its_results in enumerate(results) for result in its_results]
        written = [
            (Key.of(r.index), r.storage_data) for _, r in reports if isinstance(r.storage_data, Written)
        ]
        try:
            for rank, result in reports:
                if isinstance(failure := result.storage_data, Failure):
                    raise failure.error from HansError(f"on rank {rank}:\n{failure.trace}")
            self._commit(transaction, metadata, dict(written))
        except BaseException:
            self._end(transaction, failed_files={report.file for _, report in written})
            raise
        self._end(transaction, failed_files=None)

    def _begin(self) -> Transaction:
        transaction = self._transaction = Transaction(self._folder, self._overwrite)

        def check() -> None:
            if self._base is not None:
                refuse_to_replace(self._base, self._folder, transaction.marker)

        try:
            transaction.begin(check)
        except BaseException:
            self._end(transaction, failed_files=set())
            raise
        return transaction

    def _commit(self, transaction: Transaction, metadata: Metadata, reports: dict[Key, Written]) -> None:
        places = resolve_ties(reports)
        base_ids = {r.base_id for r in reports.values() if isinstance(r.where, Place) and r.where.base_key}
        base, link, depth = self._base if base_ids else None, None, 0
        if base is not None:
            link, depth = (
                BaseLink(self._folder.route_to(base.folder), base.index.save_id),
                base.index.depth + 1,
            )
        elif base_ids:
            raise MismatchError(
                f"some ranks saved {self._folder} against a base: all must be given the same one"
            )

        def check() -> None:
            if base is not None:
                check_unchanged(base, self._folder, base_ids)

        index = Index(token_hex(16), link, depth, metadata, places)
        transaction.commit(encode_index(self._folder, index), index.files(), check)

    def _end(self, transaction: Transaction, failed_files: set[str] | None) -> None:
        try:
            if failed_files is not None:
                transaction.abort(failed_files)
        finally:
            transaction.close()
            self._transaction = None


def _result(item: WriteItem, report: Written) -> WriteResult:
    return WriteResult(item.index, report.where.size if isinstance(report.where, Place) else 0, report)
