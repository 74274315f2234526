from collections.abc import Callable, Iterator, Sequence

from hans.codec import Frame
from hans.core.view import TensorView
from hans.files.container.pieces import Piece
from hans.files.container.records import Entry
from hans.files.io.sources import Source

class Record:
    kind: int
    note: bytes
    offset: int
    size: int
    start: int
    payload_start: int
    payload_size: int
    end: int
    content: int
    entry: Entry
    def open_frame(self, stored: bytes | memoryview) -> Frame: ...

def record_header(
    kind: int, note: bytes, payload_size: int, offset: int, size: int, content: int
) -> bytes: ...
def write_frames(
    pieces: list[Piece], data: TensorView, earlier: TensorView | None, room: TensorView, level: str
) -> list[Entry]: ...
def read_record(source: Source, position: int, offset: int, flags: int) -> Record: ...
def read_records(source: Source, position: int, flags: int) -> Iterator[Record]: ...
def listed_records(
    name: str,
    stored: TensorView,
    positions: list[int],
    offsets: list[int],
    checks: list[int],
    numbers: Sequence[int],
    flags: int,
) -> list[Record]: ...
def check_listed(record: Record, end_offset: int, end_position: int, content: int) -> None: ...
def decode_frames(
    run: list[Record],
    stored: TensorView,
    position: int,
    starts: list[int],
    targets: list[TensorView],
    read_base: Callable[[Record, int, memoryview], None],
    threads: int | None,
) -> None: ...
