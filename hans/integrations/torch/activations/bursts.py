"""Gathers the work on many saved tensors into bursts.

An operator leaves none of the interpreter in the processor's caches. Between two operators, the bookkeeping
for one tensor then takes longer than coding it. In a burst, only the first tensor pays that price.
"""

import weakref
from collections import deque
from collections.abc import Iterator

from hans.integrations.torch.activations.saved_tensor import SavedTensor, StorageView

BURST_BYTES = 8 << 20  # about what waits uncompressed, and what is restored before it is needed
MAX_SAVES = 64  # a small view may keep a large storage


class Arrivals:
    """The saves since the last burst, each with whether it is known to be a model's own tensor."""

    def __init__(self) -> None:
        self._saves: list[tuple[SavedTensor, bool]] = []
        self._nbytes = 0

    def add(self, saved: SavedTensor, is_parameter: bool, nbytes: int) -> bool:
        """Returns whether a burst is due."""
        self._saves.append((saved, is_parameter))
        self._nbytes += nbytes
        return self._nbytes >= BURST_BYTES or len(self._saves) >= MAX_SAVES

    def take(self) -> list[tuple[SavedTensor, bool]]:
        saves, self._saves, self._nbytes = self._saves, [], 0
        return saves


class Lookahead:
    """What was saved in one burst is mostly needed together, so the first read restores it all.

    That happens once for each burst: a backward pass in another order decodes nothing more than twice.
    """

    def __init__(self) -> None:
        # An operator's tensors may lie in two bursts. What is unread of a third is not wanted soon.
        self._latest: deque[list[weakref.ref[StorageView]]] = deque([[], []])

    def restore_around(self, first: StorageView) -> list[StorageView]:
        """Returns the views that it restored."""
        burst = [reference for reference in first.burst if reference() is not first]
        first.burst.clear()
        if not burst:
            return []
        self._latest.append(burst)
        for view in _living(self._latest.popleft()):
            view.forget_restored()
        room, restored = 2 * BURST_BYTES, []
        for view in _living(burst[::-1]):
            # An original's owner may have emptied it, to fill it again just before it is needed.
            if view.storage.original is None and view.storage.nbytes <= room:
                room -= view.storage.nbytes
                view.restore_ahead()
                restored.append(view)
        return restored


def _living(references: list[weakref.ref[StorageView]]) -> Iterator[StorageView]:
    return (view for reference in references if (view := reference()) is not None)
