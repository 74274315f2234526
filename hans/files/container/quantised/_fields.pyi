from collections.abc import Callable

from hans.core.view import TensorView
from hans.files.container._runs import Record

TYPES: dict[str, tuple[int, int, int]]

def repeats_in(label: str, blocks: TensorView) -> int: ...
def split(
    label: str,
    blocks: TensorView,
    row: int,
    weights_label: str | None,
    read_weights: Callable[[memoryview], None] | None,
    level: str,
    room: TensorView,
) -> tuple[int, int]: ...
def join(
    record: Record, payload: TensorView, read_weights: Callable[[memoryview], None], blocks: TensorView
) -> None: ...
