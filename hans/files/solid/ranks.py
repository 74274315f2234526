"""Gives each new file a rank. It takes bases only from lower ranks, which is what keeps chains short.

Finding the best ranks is a problem of facility location. A local search comes close.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np

from hans.files.solid.parts import Costs, File

_MAX_TOGETHER = 128  # files in one search
_MAX_ROWS = 4  # a file's largest strands, which decide its rank
_FEW = 16  # files; among so few, every one is tried at every rank
_MAX_ROUNDS = 3


def choose_ranks(
    tops: dict[File, int], costs: list[Costs], depth_of: Callable[[Costs, File], int]
) -> dict[File, int]:
    """`tops` has each new file's highest rank. `depth_of` is that of a stored file's share of a strand."""
    rows: dict[File, list[Costs]] = defaultdict(list)
    for each in sorted(costs, key=attrgetter("size"), reverse=True):
        if len(rows[each.file]) < _MAX_ROWS:
            rows[each.file].append(each)
    ranks: dict[File, int] = {}

    def settled_rank(row: Costs, other: File) -> int | None:
        return depth_of(row, other) if other.is_stored else ranks.get(other)

    for files in _groups(list(tops), rows):
        search = _Search(files, [row for file in files for row in rows[file]], tops, settled_rank)
        ranks |= zip(files, search.run().tolist(), strict=True)
    return tops | ranks


def _groups(files: list[File], rows: dict[File, list[Costs]]) -> Iterator[list[File]]:
    """Files that are related, directly or not."""
    order, seen = {file: number for number, file in enumerate(files)}, set()
    for start in files:
        if start in seen or not rows[start]:
            continue
        seen.add(start)
        group = [start]
        for file in group:
            found = {other for row in rows[file] for other in row.against if other in order} - seen
            seen |= found
            group += found
        group.sort(key=order.__getitem__)
        for first in range(0, len(group), _MAX_TOGETHER):
            yield group[first : first + _MAX_TOGETHER]


class _Search:
    def __init__(
        self,
        files: list[File],
        rows: list[Costs],
        tops: dict[File, int],
        settled_rank: Callable[[Costs, File], int | None],
    ) -> None:
        columns = {file: number for number, file in enumerate(files)}
        self._tops = np.array([tops[file] for file in files])
        self._ranks = np.arange(self._tops.max() + 1)
        self._owners = np.array([columns[row.file] for row in rows], int)
        self._is_own = self._owners[:, None] == np.arange(len(files))
        self._against = np.full((len(rows), len(files)), np.inf)
        self._otherwise = np.empty((len(rows), len(self._ranks)))  # by rank, without any of these files
        for against, otherwise, row in zip(self._against, self._otherwise, rows, strict=True):
            otherwise[:], least = row.alone * row.size, min(row.against.values())
            for other, share in row.against.items():
                if other in columns:
                    against[columns[other]] = share * row.size
                elif (rank := settled_rank(row, other)) is not None:
                    # A series drifts from its base. Once that has cost as much as a new base, it takes one.
                    cost = (share + other.borrowers * (share - least) / 2) * row.size
                    otherwise[rank + 1 :] = np.minimum(otherwise[rank + 1 :], cost)

    def run(self) -> Any:
        """Moves one file at a time while that gains; then forces each move, and lets the rest adapt."""
        total, best = self._descend(self._tops.copy())
        for _ in range(_MAX_ROUNDS):
            before = total
            for file, top in enumerate(self._tops):
                for rank in range(top + 1) if best[file] < top or len(best) <= _FEW else ():
                    if rank != best[file]:
                        (forced := best.copy())[file] = rank
                        its_total, ranks = self._descend(forced, file)
                        total, best = (its_total, ranks) if its_total < total - 1 else (total, best)
            total, best = self._descend(best)
            if total >= before:
                break
        return best

    def _descend(self, ranks: Any, frozen: int | None = None) -> tuple[float, Any]:
        while True:
            totals = self._after_each_move(ranks)
            total = totals[ranks[0], 0]
            if frozen is not None:
                totals[:, frozen] = np.inf
            rank, file = np.unravel_index(totals.argmin(), totals.shape)
            if totals[rank, file] >= total - 1:
                return total, ranks
            ranks[file] = rank

    def _after_each_move(self, ranks: Any) -> Any:
        """The total, by the new rank and the file that takes it."""
        rows, own = np.arange(len(self._owners)), ranks[self._owners]
        otherwise = self._otherwise[rows, own]
        offers = np.where(ranks < own[:, None], self._against, np.inf)
        chosen = offers.argmin(axis=1)
        without = np.minimum(offers[rows, chosen], otherwise)[:, None].repeat(len(ranks), axis=1)
        offers[rows, chosen] = np.inf
        without[rows, chosen] = np.minimum(offers.min(axis=1), otherwise)
        without[self._is_own] = 0
        gains = np.maximum(without - self._against, 0)
        totals = without.sum(axis=0) - (self._ranks[:, None] < own) @ gains
        for rank in self._ranks:
            lower = self._against[:, ranks < rank].min(axis=1, initial=np.inf)
            totals[rank] += np.bincount(self._owners, np.minimum(lower, self._otherwise[:, rank]), len(ranks))
        return np.where(self._ranks[:, None] <= self._tops, totals, np.inf)
