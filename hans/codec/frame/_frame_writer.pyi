from hans.core.dtypes import DType
from hans.core.view import TensorView

class FrameWriter:
    count: int
    bound: int
    def __init__(self, *, trusts_bases: bool = False) -> None: ...
    def add(
        self,
        source: TensorView,
        coded_as: DType,
        shape: tuple[int, ...],
        level: str,
        base: TensorView | None = None,
        *,
        gap: int = 0,
        always_try_zstd: bool = False,
        segment_size: int = 0,
    ) -> None: ...
    def write(self, threads: int | None = None) -> bytes: ...
    def write_into(
        self, output: TensorView, threads: int | None = None, *, is_read_next: bool = False
    ) -> int: ...
    def places(self) -> list[tuple[int, int, int]]: ...

def frame_bound(nbytes: int) -> int: ...
def segment_size_for(nbytes: int, coded_as: DType, shape: tuple[int, ...], level: str) -> int: ...
def frame_header(source: TensorView, modes: int, segment_size: int, directory: bytes) -> bytes: ...
def encode_frame(
    source: TensorView,
    coded_as: DType,
    shape: tuple[int, ...],
    level: str,
    base: TensorView | None = None,
    threads: int | None = None,
) -> bytes: ...
